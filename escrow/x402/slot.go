package x402

import (
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/escrow/journal"
	"hanse/internal/store"
)

// slot is one nonce of the gas key, and the transaction that we last signed for it.
// Its exported fields are stored before that transaction is broadcast.
type slot struct {
	// Payments are what the slot was taken for. A slot that fills a gap has none.
	Payments []escrow.Name `json:"payments"`
	// Carriers are all the transactions signed here that carry the payments.
	Carriers []common.Hash `json:"carriers"`
	Signed   hexutil.Bytes `json:"signed"`

	tx *types.Transaction
	// sent is when the chain last took the transaction, and is zero if it must be sent now.
	sent time.Time
	// pricedAt is the height at which the fees were set or loaded.
	pricedAt uint64
	// mined is when the nonce was first seen used, and is zero until then.
	mined time.Time
	// final means that the transaction was seen at full depth, so the chain need not be asked again.
	final bool
}

func (s *slot) fees() fees { return fees{s.tx.GasTipCap().Uint64(), s.tx.GasFeeCap().Uint64()} }

func (s *slot) call() Call { return Call{*s.tx.To(), s.tx.Data(), s.tx.Gas()} }

func (s *sender) sign(into *slot, nonce uint64, call Call, bid fees, head ethrpc.Block) error {
	unsigned := &types.DynamicFeeTx{
		Nonce: nonce, To: &call.To, Data: call.Data, Gas: call.Gas,
		GasTipCap: new(big.Int).SetUint64(bid.tip), GasFeeCap: new(big.Int).SetUint64(bid.limit),
	}
	tx, err := types.SignNewTx(s.key, types.LatestSignerForChainID(s.token.chainID), unsigned)
	if err != nil {
		return err
	}
	signed, err := tx.MarshalBinary()
	if err != nil {
		return err
	}
	into.tx, into.Signed, into.pricedAt = tx, signed, head.Height()
	if len(call.Data) > 0 {
		into.Carriers = append(into.Carriers, tx.Hash())
	}
	return nil
}

func (s *sender) prefix() string { return fmt.Sprintf("gas/%s/%x/", s.token.Network, s.address[:]) }

func (s *sender) keyOf(slot *slot) string { return fmt.Sprintf("%s%016x", s.prefix(), slot.tx.Nonce()) }

func (s *sender) load() error {
	slots, err := store.LoadAll[*slot](s.store, s.prefix())
	if err != nil {
		return err
	}
	for _, slot := range slots {
		slot.tx = new(types.Transaction)
		if err := slot.tx.UnmarshalBinary(slot.Signed); err != nil {
			return fmt.Errorf("a stored gas transaction: %w", err)
		}
		s.adopt(slot)
	}
	return nil
}

// save stores slots and takes them on. A crash from here on leads to their broadcast.
func (s *sender) save(slots []*slot) error {
	if len(slots) == 0 {
		return nil
	}
	err := s.store.Update(func(tx *store.Tx) error {
		for _, slot := range slots {
			sent := journal.Sent{Hash: slot.tx.Hash(), Time: time.Now(), Sender: s.address}
			if err := errors.Join(tx.Save(s.keyOf(slot), slot), journal.Of(s.token.Network, s.token.Token).NoteSent(tx, sent)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, slot := range slots {
		s.adopt(slot)
	}
	return nil
}

func (s *sender) adopt(slot *slot) {
	s.slots[slot.tx.Nonce()] = slot
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slot.Payments {
		// A payment sent anew belongs to its later slot.
		if held, ok := s.places[name]; !ok || held.nonce <= slot.tx.Nonce() {
			s.places[name] = place{nonce: slot.tx.Nonce(), flying: slot.mined.IsZero(), carriers: slot.Carriers}
		}
	}
}
