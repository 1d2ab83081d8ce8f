package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
)

func TestEveryCommandHasASectionAndAnExampleWithRealFlags(t *testing.T) {
	root := &cobra.Command{Use: "hanse"}
	root.AddCommand(commands(&cli{})...)
	arrangeHelp(root)
	root.PersistentFlags().String("dir", "", "")
	for _, cmd := range root.Commands() {
		assert.NotEmpty(t, cmd.GroupID, "add %s to helpSections", cmd.CommandPath())
		checkExamples(t, cmd)
	}
}

func checkExamples(t *testing.T, cmd *cobra.Command) {
	assert.Contains(t, cmd.Example, cmd.CommandPath(), "add an example to helpSections")
	for line := range strings.Lines(cmd.Example) {
		words := strings.Fields(line)
		example, _, err := cmd.Root().Find(words[1:])
		assert.NoError(t, err, line)
		for _, word := range words {
			if name, isFlag := strings.CutPrefix(word, "--"); isFlag {
				assert.NotNil(t, example.Flag(name), "%s has no flag %s", example.CommandPath(), word)
			}
		}
	}
	for _, child := range cmd.Commands() {
		checkExamples(t, child)
	}
}

func TestTaskListTakesBothWordsForEachParty(t *testing.T) {
	list := taskListCommand(&cli{})
	assert.NoError(t, list.ParseFlags([]string{"--creator", "ada", "--claimer", "bob"}))
	assert.Equal(t, "ada", list.Flag("poster").Value.String())
	assert.Equal(t, "bob", list.Flag("worker").Value.String())
}
