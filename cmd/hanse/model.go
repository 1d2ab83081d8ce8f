package main

import (
	"time"

	"github.com/spf13/cobra"

	"hanse/escrow/toploc/hub"
)

func modelCommand(c *cli) *cobra.Command {
	pull := c.withModelDir(leaf("pull [MODEL]", "Download a model and check its hashes", c.pullModel,
		"Download a model and check its hashes. The default is "+hub.Default.Model+".", "An interrupted download resumes."))
	pull.Flags().String("revision", "", "a commit, branch or tag (default: the desk's commit, or main for another model)")
	return group("model", "Get language models for TOPLOC jobs", pull,
		leaf("add MODEL REVISION FOLDER", "Declare which model a folder holds, for use with --model-dir", c.addModel),
	)
}

func (c *cli) withModelDir(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&c.modelDir, "model-dir", "", "the model's folder, in place of the Hugging Face cache")
	settings(cmd.Flags(), "model-dir")
	return cmd
}

func (c *cli) pullModel(cmd *cobra.Command, args []string) error {
	client := hub.NewClient()
	var shown time.Time
	client.Progress = func(file hub.File, done int64) {
		if done == file.Size || time.Since(shown) > 2*time.Second {
			shown = time.Now()
			c.note("%s: %d%% of %.1f MB", file.Name, 100*done/file.Size, float64(file.Size)/1e6)
		}
	}
	ref, err := client.Resolve(cmd.Context(), append(args, hub.Default.Model)[0], cmd.Flag("revision").Value.String())
	if err != nil {
		return err
	}
	return c.printSnapshot(client.Pull(cmd.Context(), ref, c.modelDir))
}

func (c *cli) addModel(cmd *cobra.Command, args []string) error {
	return c.printSnapshot(hub.Add(cmd.Context(), hub.Ref{Model: args[0], Revision: args[1]}, args[2]))
}

func (c *cli) printSnapshot(s *hub.Snapshot, err error) error {
	if err != nil {
		return err
	}
	return c.printf(map[string]any{"model": s.Model, "revision": s.Revision, "folder": s.Folder, "files": s.Files},
		"model\t%s\nrevision\t%s\nfolder\t%s\n", s.Model, s.Revision, inert(s.Folder))
}
