package taskview

import (
	"hanse/ledger"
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
	JudgeRecord   *board.Record `json:"judge_record,omitzero"`
	// Statements, oldest first, and Deliveries, newest first, are for the parties of a judged task and its judge.
	Statements []Statement    `json:"statements,omitzero"`
	Deliveries []task.Receipt `json:"deliveries,omitzero"`
}

// Statement is the reason that a party or the judge gave for an act.
type Statement struct {
	By   string `json:"by" enum:"poster,worker,judge"`
	Act  string `json:"act"`
	Text string `json:"text"`
	Time string `json:"time"`
}

var statementNames = map[task.Verb]Statement{
	task.Revise: {By: "poster", Act: "revise"}, task.Dispute: {By: "poster", Act: "dispute"},
	task.Accept: {By: "poster", Act: "accept"}, task.Cancel: {By: "poster", Act: "cancel"},
	task.Contest: {By: "worker", Act: "contest"}, task.Release: {By: "worker", Act: "release"},
	task.RulePay: {By: "judge", Act: "pay"}, task.RuleRefund: {By: "judge", Act: "refund"},
}

// ShowDetail is the detail of a file.
func ShowDetail(m Market, file *task.File) Detail {
	d := Detail{
		OK: true, Task: Show(m, file), HasSubmission: file.Task.Deliveries > 0, ReceiptsCount: int(file.Task.Deliveries),
	}
	d.PosterRecord, d.JudgeRecord = m.Records(&file.Task)
	for _, s := range file.Statements {
		shown := statementNames[s.Verb]
		shown.Text, shown.Time = s.Text, ledger.Timestamp(s.Time.Time())
		d.Statements = append(d.Statements, shown)
	}
	if d.Statements != nil {
		d.Deliveries = m.Receipts(file)
	}
	d.Payment = PaymentViewOf(file, d.Task)
	d.Receipt, d.Submission = Latest(m.Receipts(file))
	return d
}
