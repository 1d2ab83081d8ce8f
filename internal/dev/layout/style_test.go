package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// eachNode visits the syntax of every source file.
func eachNode(t *testing.T, visit func(at token.Position, node ast.Node)) {
	if syntax == nil {
		eachSource(t, func(file string, text []byte) {
			parsed, err := parser.ParseFile(positions, file, text, parser.SkipObjectResolution)
			require.NoError(t, err)
			syntax = append(syntax, parsed)
		})
	}
	for _, file := range syntax {
		for node := range ast.Preorder(file) {
			visit(positions.Position(node.Pos()), node)
		}
	}
}

// The source is parsed once for all the tests.
var (
	positions = token.NewFileSet()
	syntax    []*ast.File
)

// A header may declare names, or assign the results of one call and then test them.
func TestNoHeaderHidesASideEffect(t *testing.T) {
	eachNode(t, func(at token.Position, node ast.Node) {
		switch statement := node.(type) {
		case *ast.IfStmt:
			assert.True(t, isPlainHeader(statement.Init, statement.Cond), "%s: give the statement before the condition a line of its own", at)
		case *ast.SwitchStmt:
			assert.True(t, isPlainHeader(statement.Init, nil), "%s: give the statement before the switch a line of its own", at)
		}
	})
}

func isPlainHeader(first ast.Stmt, condition ast.Expr) bool {
	assignment, assigns := first.(*ast.AssignStmt)
	if !assigns || assignment.Tok == token.DEFINE {
		return first == nil || assigns
	}
	if _, calls := assignment.Rhs[0].(*ast.CallExpr); !calls || len(assignment.Rhs) > 1 || assignment.Tok != token.ASSIGN {
		return false
	}
	if condition == nil {
		return true
	}
	for part := range ast.Preorder(condition) {
		tested, ok := part.(ast.Expr)
		if ok && slices.ContainsFunc(assignment.Lhs, func(set ast.Expr) bool { return types.ExprString(set) == types.ExprString(tested) }) {
			return true
		}
	}
	return false
}

// lateHooks are the known exceptions, by package and field.
var lateHooks = []string{
	// These are changing state: what ends the current watch, and the latest scores.
	"node/role/desk.overflow", "node/registry/search.rate",
	// A command's flags fill in its options.
	"Fetch",
}

// A hook is a field that holds a function. A method that set one on its receiver, or on a part of that,
// would make the order of calls matter. Fields are known by name, in their own package or if exported.
func TestNoHookIsSetAfterConstruction(t *testing.T) {
	scoped := func(at token.Position, name *ast.Ident) string {
		if name.IsExported() {
			return name.Name
		}
		return path.Dir(at.Filename) + "." + name.Name
	}
	functionTypes := map[string]bool{}
	eachNode(t, func(at token.Position, node ast.Node) {
		if named, ok := node.(*ast.TypeSpec); ok {
			_, functionTypes[path.Dir(at.Filename)+"."+named.Name.Name] = named.Type.(*ast.FuncType)
		}
	})
	onlyHolds := map[string]bool{}
	eachNode(t, func(at token.Position, node ast.Node) {
		record, ok := node.(*ast.StructType)
		if !ok {
			return
		}
		for _, field := range record.Fields.List {
			_, isFunction := field.Type.(*ast.FuncType)
			isFunction = isFunction || functionTypes[path.Dir(at.Filename)+"."+types.ExprString(field.Type)]
			for _, name := range field.Names {
				before, seen := onlyHolds[scoped(at, name)]
				onlyHolds[scoped(at, name)] = isFunction && (before || !seen)
			}
		}
	})
	require.True(t, onlyHolds["SellsFor"])

	eachNode(t, func(at token.Position, node ast.Node) {
		method, ok := node.(*ast.FuncDecl)
		if !ok || method.Recv == nil || len(method.Recv.List[0].Names) == 0 {
			return
		}
		if _, byPointer := method.Recv.List[0].Type.(*ast.StarExpr); !byPointer {
			return
		}
		for inner := range ast.Preorder(method) {
			assignment, ok := inner.(*ast.AssignStmt)
			if !ok {
				continue
			}
			for i, target := range assignment.Lhs {
				field, ok := target.(*ast.SelectorExpr)
				if !ok || rootOf(field) != method.Recv.List[0].Names[0].Name || slices.Contains(lateHooks, scoped(at, field.Sel)) {
					continue
				}
				_, isLiteral := assignment.Rhs[min(i, len(assignment.Rhs)-1)].(*ast.FuncLit)
				assert.False(t, isLiteral || onlyHolds[scoped(at, field.Sel)],
					"%s: %s sets the hook %s; give it to the constructor", at, method.Name, types.ExprString(field))
			}
		}
	})
}

func rootOf(field *ast.SelectorExpr) string {
	if outer, ok := field.X.(*ast.SelectorExpr); ok {
		return rootOf(outer)
	}
	return types.ExprString(field.X)
}
