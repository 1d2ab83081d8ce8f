package task

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/url"
	"regexp"

	"hanse/internal/fault"
	"hanse/ledger/identity"
)

const (
	maxSummary   = 2_000
	MaxContent   = 50_000
	maxArtifacts = 20
	maxURL       = 2_048
	// MaxDeliveryBytes holds the longest delivery with every character escaped.
	MaxDeliveryBytes = 640 << 10
)

// SubmissionTypes are the kinds of delivery.
var SubmissionTypes = []string{"json", "link", "pr"}

var commitForm = regexp.MustCompile(`^[0-9a-f]{40}$`)

// Delivery is the work. It never enters a chain.
type Delivery struct {
	Summary      string   `json:"summary"`
	Type         string   `json:"submission_type"`
	Content      *string  `json:"submission_content,omitzero"`
	ArtifactURLs []string `json:"artifact_urls,omitzero"`
	CommitHash   *string  `json:"commit_hash,omitzero"`
	PRURL        *string  `json:"pr_url,omitzero"`
}

// ReadDelivery reads the body that a worker signed. The host and every verifier read it alike.
func ReadDelivery(body []byte) (Delivery, error) {
	var sent struct {
		Delivery
		// Legacy is the name on /submit. Clients send it to /deliver too.
		Legacy *string `json:"content"`
	}
	if err := json.Unmarshal(body, &sent); err != nil {
		return Delivery{}, fault.New("bad_request", "the body is not a delivery: %.200s", err)
	}
	if sent.Content != nil && sent.Legacy != nil && *sent.Content != *sent.Legacy {
		return Delivery{}, Invalid("content", "and submission_content differ; send one")
	}
	sent.Content = cmp.Or(sent.Content, sent.Legacy)
	return sent.Delivery, nil
}

func (d *Delivery) Check() error {
	err := cmp.Or(
		Required("summary", d.Summary), Fits("summary", d.Summary, maxSummary),
		Required("submission_type", d.Type), oneOf("submission_type", d.Type, SubmissionTypes))
	if d.Content != nil {
		err = cmp.Or(err, Fits("submission_content", *d.Content, MaxContent))
	}
	if d.CommitHash != nil && !commitForm.MatchString(*d.CommitHash) {
		err = cmp.Or(err, Invalid("commit_hash", "is 40 lower-case hex digits"))
	}
	if d.PRURL != nil {
		err = cmp.Or(err, webURL("pr_url", *d.PRURL))
	}
	if len(d.ArtifactURLs) > maxArtifacts {
		return Invalid("artifact_urls", "has at most %d items", maxArtifacts)
	}
	for _, artifact := range d.ArtifactURLs {
		err = cmp.Or(err, webURL("artifact_urls", artifact))
	}
	return err
}

func webURL(member, text string) error {
	if parsed, err := url.Parse(text); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return Invalid(member, "takes only http and https URLs")
	}
	return Fits(member, text, maxURL)
}

// Hash is the profile_hash of BasedAgents' task_delivered entry.
func (d *Delivery) Hash(receiptID, taskID string, agent identity.AgentID, completedAt string) identity.Hash {
	return CanonicalHash(map[string]any{
		"receipt_id": receiptID, "task_id": taskID, "agent_id": agent, "completed_at": completedAt,
		"summary": d.Summary, "submission_type": d.Type, "submission_content": d.Content,
		"artifact_urls": d.ArtifactURLs, "commit_hash": d.CommitHash, "pr_url": d.PRURL,
	})
}

func CanonicalHash(value any) identity.Hash { return sha256.Sum256(Canonical(value)) }

// Canonical fails only for text that is not UTF-8, which no decoder here lets through.
func Canonical(value any) jsontext.Value {
	text, _ := json.Marshal(value, json.FormatNilSliceAsNull(true))
	result := jsontext.Value(text)
	_ = result.Canonicalize()
	return result
}
