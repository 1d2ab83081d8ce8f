package hook

// This file is the one table of the desk's names and numbers. build.sh hands it to the C compiler,
// with ParamAction as PARAM_ACTION, so it holds only constants and imports nothing. "Spec" marks
// what the public spec fixes; the rest is hanse's own.

// Hook parameters.
const (
	ParamAction   = "ACT"  // Spec. One byte.
	ParamProvider = "PROV" // Spec. One account to open a job; one to three in a row as terms.
	ParamJobCap   = "PJC"  // Spec. An amount.
	ParamDayCap   = "PDC"  // Spec. An amount.
	ParamIssuer   = "ISS"  // Spec. An account, or zeros for none.
	ParamCref     = "CREF" // Spec. 32 bytes.
	ParamAmount   = "AMT"  // An amount.
	ParamDeadline = "DL"   // A time.
	ParamJobHash  = "JH"   // 32 bytes.
	ParamProofs   = "PRF"  // One byte of Proof bits.
	ParamAgent    = "AGT"  // The account for which an issuer opens a job.
	ParamWorker   = "WRK"  // An account.
)

// Values of ParamAction. A Payment without one funds its sender.
const (
	ActOpen     = 1 // Spec.
	ActRelease  = 2
	ActReturn   = 3
	ActTimeout  = 4 // Spec.
	ActWithdraw = 5 // Spec.
	ActResend   = 6
	ActTerms    = 7
	ActTopUp    = 8
	ActSetUp    = 9
)

// Proofs that a job may require.
const (
	ProofToploc = 1
	ProofTee    = 2
)

// A receipt's memo type, statuses and reasons. The spec has the names of all but StatusWithdrawn.
const (
	ReceiptType = "HKD/R1"

	StatusReleased  = 1
	StatusReturned  = 2
	StatusBlocked   = 3
	StatusWithdrawn = 4

	ReasonNone         = 0
	ReasonTimeout      = 1
	ReasonBadProofs    = 2
	ReasonJobCap       = 3
	ReasonDayCap       = 4
	ReasonPayoutFailed = 5
)

// The hook's answers that programs rely on. Opening a job answers with its cref.
const (
	AnswerFunded   = "desk: funded" // Spec.
	AnswerReleased = "desk: released"
)

// Limits. Amounts are in drops.
const (
	MaxProviders  = 3 // Spec.
	MaxJobSeconds = 7 * 24 * 60 * 60
	// MinDeposit and MinJob tie up at least as much of an agent's money as of the desk's reserve.
	MinDeposit = 1_000_000
	MinJob     = 200_000
	// FeeFloor is the fee balance at which the desk takes no new agent or job.
	FeeFloor = 2_000_000
	// The desk pays up to FeeAllowance of a payout's fee while its fee balance stays over FeeSpare.
	// The rest comes out of the payout, so no recipient can burn other people's deposits.
	FeeAllowance = 2_000
	FeeSpare     = 1_000_000
	// PayoutWindow is how many ledgers a payout has to arrive in.
	PayoutWindow = 5
)

// DeskKey is the state key of the desk's own record.
const DeskKey = "DESK"
