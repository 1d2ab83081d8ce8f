package buy

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/work"
	"hanse/node/call"
	"hanse/node/call/files"
	"hanse/node/call/inference"
	"hanse/node/call/link"
	"hanse/node/catalog"
)

const (
	// stallTimeout ends one try at a download that has not moved by a downloadStep.
	stallTimeout = 30 * time.Second
	downloadStep = 64 << 10
)

// receiver takes in one call's answer: its events as they come, its envelope, and then its file.
type receiver struct {
	*Buyer
	delivery
	open *openCall
	// id is the purchase's. It is the open call's, unless this purchase follows an earlier try.
	id         string
	manifest   *manifest.Manifest
	capability *manifest.Capability
	// charge is nil for a free call. charged is the amount of the receipt, once the answer is checked.
	charge  *escrow.Charge
	charged money.Amount
	checked bool
	// said counts a model's reply.
	said  inference.Tally
	draft *files.Draft
}

func (b *Buyer) newReceiver(c *openCall, o call.Order, offer catalog.Offer) receiver {
	return receiver{Buyer: b, delivery: newDelivery(o, offer), open: c, id: c.id, manifest: offer.Manifest, capability: offer.Capability}
}

func (in *receiver) outcome(started time.Time, took time.Duration) call.Outcome {
	if in.open.IsStreaming() && in.capability.Model != nil {
		took = min(took, in.open.StreamedAt.Sub(started))
	}
	outcome := call.Outcome{
		ID: in.id, Agent: in.Agent, Capability: in.capability.ID, Public: in.manifest.Visibility == manifest.Public, Started: started, Took: took,
	}
	if in.charge != nil {
		outcome.Amount = in.charge.Amount
	}
	return outcome
}

func badAnswer(why string) error {
	return fault.New("bad_answer", "the seller's answer cannot be trusted: %s", why)
}

// startFile starts the file, or goes on with what a paid call had received before a restart.
func (in *receiver) startFile(total int64) (err error) {
	if in.draft == nil {
		shelf := in.cfg.Files.At(in.capability.Price)
		if in.charge == nil {
			shelf.Remove(boughtName(in.id))
		}
		if in.draft, err = shelf.Draft(boughtName(in.id), in.capability.Files.MaxBytes); err != nil {
			return err
		}
	}
	in.open.setDownload(in.draft, total)
	return nil
}

// read returns the checked answer of a reply with status 200.
func (in *receiver) read(reply call.Reply) (answer call.Answer, err error) {
	defer reply.Close()
	if reply.Stream == nil {
		return in.check(reply.Body)
	}
	if !in.capability.Files.Takes(call.EventStream) {
		return answer, badAnswer("it is an event stream, which the manifest does not offer")
	}
	if err := in.startFile(0); err != nil {
		return answer, err
	}
	in.open.Stream(in.draft)
	// A request that is sent again gets the stream from its start.
	var events io.Writer = &skipping{in.draft, in.draft.Size()}
	if in.capability.Model != nil {
		in.said = inference.Tally{}
		events = io.MultiWriter(events, &in.said)
	}
	body, err := call.ReadEvents(events, reply.Stream)
	if err != nil {
		return answer, in.broken(err)
	}
	return in.check(body)
}

func (in *receiver) broken(err error) error {
	switch {
	case errors.Is(err, files.ErrTooLarge):
		return badAnswer("it is larger than the manifest allows")
	case errors.Is(err, files.ErrFull):
		return err
	}
	return call.Unreachable(in.Home, err)
}

// skipping drops the first bytes written to it.
type skipping struct {
	io.Writer
	left int64
}

func (s *skipping) Write(p []byte) (int, error) {
	skipped := min(s.left, int64(len(p)))
	s.left -= skipped
	n, err := s.Writer.Write(p[skipped:])
	return int(skipped) + n, err
}

// check accepts an answer only if the home signed a receipt for this request, this payment and this result.
func (in *receiver) check(body []byte) (answer call.Answer, err error) {
	if err := json.Unmarshal(body, &answer); err != nil {
		return call.Answer{}, badAnswer("it is not a response envelope")
	}
	answer.FileURL = ""
	receipt, err := call.VerifyReceipt(answer.Receipt, in.cfg.Network)
	if err == nil {
		err = in.checkReceipt(receipt, answer)
	}
	if err == nil {
		err = in.checkResult(receipt, &answer)
	}
	if err == nil {
		err = in.checkUsage(receipt, answer)
	}
	if err != nil {
		return call.Answer{}, badAnswer(err.Error())
	}
	in.charged, in.checked = receipt.Amount, true
	return answer, nil
}

func (in *receiver) checkReceipt(receipt call.Receipt, answer call.Answer) error {
	resultHash := call.StartHash(answer.Salt, answer.Result)
	switch {
	case max(len(answer.ProtocolVersion), len(answer.TraceID), len(answer.Salt)) > call.MaxTraceID:
		// Unlike the result, these are kept for good.
		return errors.New("a member of its envelope is too long")
	case receipt.Node != in.Home.Node || receipt.Payee != in.Agent || receipt.Capability != in.capability.ID ||
		receipt.RequestID != answer.RequestID || receipt.InputHash != call.ContentHash(answer.Salt, in.Request.Input):
		return errors.New("the receipt is for another request")
	case receipt.Status != answer.Status || receipt.ResultHash != resultHash():
		return errors.New("the receipt is for another result")
	case in.charge != nil && receipt.RequestID != in.charge.Request:
		return errors.New("the receipt is for another payment")
	case receipt.Amount != in.due(receipt):
		return fmt.Errorf("the receipt charges %s, where %s is due", receipt.Amount, in.due(receipt))
	}
	return nil
}

// due is what a call that ended as the receipt says must cost.
func (in *receiver) due(receipt call.Receipt) money.Amount {
	switch {
	case in.charge == nil, in.charge.Partial && receipt.Status != call.Completed:
		return 0
	case in.charge.Partial && receipt.Units != nil:
		if split, lower := call.PriceOf(*receipt.Units, in.capability, in.manifest.Dialect, in.Fee, in.charge.Ceiling); lower {
			return split.Total
		}
	}
	return in.charge.Ceiling
}

// checkResult also leaves only what is to be kept in the answer.
func (in *receiver) checkResult(receipt call.Receipt, answer *call.Answer) error {
	if answer.Status == call.Failed && answer.Error != nil {
		answer.Result, answer.Error = nil, call.SellerSaid(http.StatusOK, *answer.Error)
		answer.Error.RequestID = answer.RequestID
		if receipt.ErrorCode == link.Rejected {
			answer.Status = call.Rejected
		}
		return nil
	}
	answer.Error = nil
	switch {
	case answer.Status != call.Completed:
		return errors.New("it is neither a result nor a failure")
	case receipt.ResultKind == call.FileResult:
		answer.FileURL = call.BoughtPath + url.PathEscape(in.id)
		return in.checkFile(answer.Result)
	case in.capability.Files.Declared:
		return errors.New("the result is not the file that the manifest offers")
	}
	if err := in.capability.Output.Validate(answer.Result); err != nil {
		return fmt.Errorf("the result does not fit the output schema: %w", err)
	}
	return nil
}

func (in *receiver) checkFile(result jsontext.Value) error {
	file, err := call.ParseFile(result)
	if allowed := in.capability.Files; err != nil || !allowed.Takes(file.Type) || file.Size < 0 || file.Size > allowed.MaxBytes {
		return errors.New("the file's type or size is not one that the manifest allows")
	}
	return nil
}

// download fetches what is missing of an answer's file, until it has stalled for as long as longestStall.
func (in *receiver) download(ctx context.Context, answer call.Answer, longestStall time.Duration) error {
	if answer.FileURL == "" {
		return nil
	}
	file, err := call.ParseFile(answer.Result)
	if err = errors.Join(err, in.startFile(file.Size)); err != nil {
		return err
	}
	resumed := in.draft.Size() > 0
	for moved := time.Now(); in.draft.Size() < file.Size; {
		before := in.draft.Size()
		err := in.fetch(ctx, call.FilePath(answer.RequestID, answer.Salt), file.Size-before)
		if in.draft.Size()-before >= downloadStep {
			moved = time.Now()
		}
		if err != nil && (!in.mayPass(err) || time.Since(moved) > longestStall || work.Sleep(ctx, resendAfter(moved)) != nil) {
			return err
		}
	}
	if in.draft.Size() == file.Size && in.draft.SHA256() == file.SHA256 {
		return in.draft.Finish()
	}
	if !resumed {
		return badAnswer("the file is not the one that the receipt names")
	}
	// A crash can leave rubbish at the end of half a file.
	in.draft.Discard()
	in.draft = nil
	return in.download(ctx, answer, longestStall)
}

// mayPass is true of an error that is worth waiting out. A paid call waits for room too.
func (in *receiver) mayPass(err error) bool {
	if errors.Is(err, files.ErrFull) {
		return in.charge != nil
	}
	return fault.From(err).Retryable && !fault.Is(err, "bad_answer")
}

func (in *receiver) fetch(ctx context.Context, path string, missing int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(stallTimeout, cancel)
	defer stalled.Stop()
	response, err := in.cfg.Homes.File(ctx, in.Home, path, fmt.Sprintf("bytes=%d-", in.draft.Size()))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for missing > 0 {
		n, err := io.CopyN(in.draft, response.Body, min(missing, downloadStep))
		if err != nil {
			return in.broken(err)
		}
		missing -= n
		stalled.Reset(stallTimeout)
	}
	return nil
}

// end turns an error into a failed answer, and lets go of the file.
func (in *receiver) end(answer call.Answer, err error) call.Answer {
	if err != nil {
		answer.ProtocolVersion, answer.Status, answer.Error = call.ProtocolVersion, call.Failed, new(*fault.From(err))
		answer.Result, answer.FileURL = nil, ""
	}
	if in.draft != nil && answer.FileURL == "" && !in.open.IsStreaming() {
		in.draft.Discard()
	}
	in.close()
	return answer
}

func (in *receiver) close() {
	if in.draft != nil {
		in.draft.Close()
		in.draft = nil
	}
}
