// Package toploc runs a language model on a job, proves that it did, and checks such proofs.
// Proofs are those of toploc 0.1.6, under the rules of the Xahau desk.
package toploc

import (
	"encoding/json/v2"
	"unicode/utf8"

	"hanse/escrow/toploc/hub"
	"hanse/internal/fault"
)

const (
	// TopK is the number of values that a proof covers.
	TopK = 128
	// BatchSize is the number of decode steps that a proof covers.
	BatchSize = 8
	// MaxPromptBytes bounds the work of tokenizing. The model's context is usually the tighter limit.
	MaxPromptBytes = 512 << 10
)

// Job is the desk's job description.
type Job struct {
	Model        string `json:"model"`
	Revision     string `json:"revision"`
	Prompt       string `json:"prompt"`
	MaxNewTokens int    `json:"max_new_tokens"`
}

func badJob(format string, args ...any) error {
	return fault.New("bad_job", format, args...)
}

// ParseJob reads a job description, which has exactly its four members.
func ParseJob(text []byte) (Job, error) {
	var file struct {
		Job
		Prompt *string `json:"prompt"`
	}
	if err := json.Unmarshal(text, &file, json.RejectUnknownMembers(true)); err != nil {
		return Job{}, badJob("a job is a JSON object of model, revision, prompt and max_new_tokens: %v", err)
	}
	if file.Prompt == nil {
		return Job{}, badJob("the job has no prompt")
	}
	job := file.Job
	job.Prompt = *file.Prompt
	return job, job.check()
}

// Ref names the job's model.
func (j Job) Ref() hub.Ref { return hub.Ref{Model: j.Model, Revision: j.Revision} }

func (j Job) check() error {
	switch {
	case j.MaxNewTokens < 1:
		return badJob("max_new_tokens must be at least 1")
	case len(j.Prompt) > MaxPromptBytes:
		return badJob("the prompt is over the limit of %d bytes", MaxPromptBytes)
	case !utf8.ValidString(j.Prompt):
		return badJob("the prompt is not UTF-8")
	}
	return j.Ref().Check()
}

// Payload is what a provider hands in.
type Payload struct {
	Output   string   `json:"output"`
	Evidence Evidence `json:"toploc"`
}

// Evidence ties an output to the model and the prompt.
type Evidence struct {
	OutputIDs []int    `json:"output_ids"`
	Proofs    []string `json:"proofs"`
	TopK      int      `json:"topk"`
	BatchSize int      `json:"dbs"`
}

// ParsePayload reads a payload. Text that it cannot read is an error, which is no verdict.
func ParsePayload(text []byte) (Payload, error) {
	var payload Payload
	if err := json.Unmarshal(text, &payload); err != nil {
		return Payload{}, fault.New("bad_payload", "a payload is a JSON object of output and toploc: %v", err)
	}
	return payload, nil
}
