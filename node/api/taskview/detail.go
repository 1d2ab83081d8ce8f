package taskview

import (
	"hanse/node/market/board"
	"hanse/node/market/task"
)

// Submission is a delivery as BasedAgents' first version shows it.
type Submission struct {
	ID        string  `json:"submission_id"`
	TaskID    string  `json:"task_id"`
	AgentID   string  `json:"agent_id"`
	Type      string  `json:"submission_type"`
	Content   *string `json:"content"`
	Summary   *string `json:"summary"`
	CreatedAt string  `json:"created_at"`
}

// SubmissionID names a delivery by its receipt.
func SubmissionID(r *task.Receipt) string { return "sub_" + r.ReceiptID[len("rcpt_"):] }

// Latest gives nil for content that the reader may not see.
func Latest(receipts []task.Receipt) (*task.Receipt, *Submission) {
	if len(receipts) == 0 {
		return nil, nil
	}
	r := &receipts[0]
	if r.ContentPrivate {
		return r, nil
	}
	return r, &Submission{SubmissionID(r), r.TaskID, r.AgentID, r.SubmissionType, r.SubmissionContent, r.Summary, r.CompletedAt}
}

// Detail is all that is public of a task.
type Detail struct {
	OK            bool          `json:"ok"`
	Task          View          `json:"task"`
	Submission    *Submission   `json:"submission" doc:"Null unless the poster has published it."`
	HasSubmission bool          `json:"has_submission"`
	Receipt       *task.Receipt `json:"delivery_receipt"`
	ReceiptsCount int           `json:"receipts_count"`
	Payment       PaymentView   `json:"payment"`
	PosterRecord  board.Record  `json:"poster_record"`
}

// ShowDetail is the detail of a file.
func ShowDetail(m Market, file *task.File) Detail {
	d := Detail{
		OK: true, Task: Show(m, file), HasSubmission: file.Task.Deliveries > 0, ReceiptsCount: int(file.Task.Deliveries),
		PosterRecord: m.PosterRecord(&file.Task),
	}
	d.Payment = PaymentViewOf(file, d.Task)
	d.Receipt, d.Submission = Latest(m.Receipts(file))
	return d
}
