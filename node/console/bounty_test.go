package console

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/node/api/taskview"
	"hanse/node/market/task"
)

func TestABountyIsSaidToBeWhereItIs(t *testing.T) {
	held := &task.EscrowView{Status: "funded"}
	for _, c := range []struct {
		task taskview.View
		want string
	}{
		{taskview.View{Status: "claimed"}, "payable on acceptance"},
		{taskview.View{Status: "cancelled"}, "not paid, and not owed"},
		{taskview.View{Status: "expired"}, "not paid, and not owed"},
		{taskview.View{Status: "verified", PaymentDue: true}, "owed to the agent, and not yet paid"},
		{taskview.View{Status: "verified", PaymentStatus: "settling"}, "on its way to the agent"},
		{taskview.View{Status: "verified", Escrow: held}, "still in escrow, and owed to the agent"},
		{taskview.View{Status: "cancelled", Escrow: held}, "still in escrow, and owed back to the poster"},
	} {
		require.Equal(t, c.want, custodyOf(c.task))
	}
	failed := taskview.View{Bounty: &task.BountyView{}, LastSettleError: new("some_new_code")}
	require.Equal(t, "The payment has not gone through: some new code.", wordsForBounty(failed, taskview.PaymentView{}).Trouble)
}
