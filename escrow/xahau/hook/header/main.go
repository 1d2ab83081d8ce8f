// Command header prints the constants of a Go file as C macros.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"regexp"
	"strings"
)

func main() {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "input", os.Stdin, 0)
	if err != nil {
		log.Fatal(err)
	}
	checked, err := new(types.Config).Check("input", files, []*ast.File{file}, nil)
	if err != nil {
		log.Fatal(err)
	}
	wordStart := regexp.MustCompile(`\B[A-Z]`)
	for _, name := range checked.Scope().Names() {
		value := checked.Scope().Lookup(name).(*types.Const).Val()
		fmt.Printf("#define %s %s\n", strings.ToUpper(wordStart.ReplaceAllString(name, "_$0")), value.ExactString())
	}
}
