// The desk's hook. docs/internals/desk-protocol.md describes each action.
#include "payout.h"

static Account self, sender, owner;
static Hash cref;

// param reads a parameter that has exactly this size, and says whether it was given.
INLINE int param(void *out, uint32_t size, const char *name, uint32_t name_size) {
    int64_t read = otxn_param(out, size, name, name_size);
    REQUIRE((read == size) | (read == ABSENT), "a parameter has the wrong length");
    return read == size;
}

INLINE void read_amount(uint64_t *into, const char *name, uint32_t name_size) {
    static uint64_t big_endian;
    if (param(WHOLE(big_endian), name, name_size))
        *into = __builtin_bswap64(big_endian);
}

// set_up is all that the desk's own key can do once the hook is installed. Above all it cannot
// Import, which would bring a disabled key back.
INLINE void set_up(int is_invoke, int action, int is_set_up) {
    if (otxn_generation() > 0)
        accept(TEXT("desk: payout"), 0);
    REQUIRE(is_invoke & (action == ACT_SET_UP) & !is_set_up, "its own key has no say");
    param(WHOLE(desk.worker), TEXT(PARAM_WORKER));
    REQUIRE(!is_nobody(&desk.worker) && !same_account(&desk.worker, &self), "name a separate worker");
    save(WHOLE(desk), TEXT(DESK_KEY));
    accept(TEXT("desk: set up"), 0);
}

// deposit is the XAH that a Payment is sure to deliver.
INLINE uint64_t deposit(void) {
    int64_t flags = otxn_field(0, 0, FLAGS);
    REQUIRE((flags == ABSENT) | !(flags & PARTIAL_PAYMENT), "partial payments are refused");
    REQUIRE(otxn_field(0, 0, SEND_MAX) == ABSENT, "SendMax is refused");
    // An issued amount is too long to come back as a number.
    int64_t amount = otxn_field(0, 0, AMOUNT);
    REQUIRE(amount > (int64_t)NATIVE, "only XAH is accepted");
    return amount - NATIVE;
}

// read_terms changes only what the transaction names.
INLINE void read_terms(void) {
    static Account named[MAX_PROVIDERS];
    int64_t read = otxn_param(WHOLE(named), TEXT(PARAM_PROVIDER));
    if (read != ABSENT) {
        REQUIRE((read > 0) & (read % (int64_t)sizeof(Account) == 0), "name 1 to 3 providers");
#pragma clang loop unroll(full)
        for (int i = 0; i < MAX_PROVIDERS; i++)
            agent.providers[i] = named[i];
    }
    REQUIRE(!is_nobody(&agent.providers[0]), "name 1 to 3 providers");
    read_amount(&agent.job_cap, TEXT(PARAM_JOB_CAP));
    read_amount(&agent.day_cap, TEXT(PARAM_DAY_CAP));
    param(WHOLE(agent.issuer), TEXT(PARAM_ISSUER));
}

INLINE void open_job(int64_t spare, uint32_t ledger, uint32_t now) {
    REQUIRE(same_account(&sender, &owner) | same_account(&sender, &agent.issuer), "not the agent or its issuer");
    REQUIRE(spare > FEE_FLOOR, "its fee balance is at the floor");

    param(WHOLE(job.provider), TEXT(PARAM_PROVIDER));
    int named = 0;
#pragma clang loop unroll(full)
    for (int i = 0; i < MAX_PROVIDERS; i++)
        named |= same_account(&job.provider, &agent.providers[i]);
    REQUIRE(named & !is_nobody(&job.provider) & !same_account(&job.provider, &self),
            "not one of the agent's providers");

    read_amount(&job.amount, TEXT(PARAM_AMOUNT));
    REQUIRE(job.amount >= MIN_JOB, "the amount is under the minimum");
    REQUIRE(job.amount <= agent.balance, "the amount is over the agent's balance");
    param(WHOLE(job.deadline), TEXT(PARAM_DEADLINE));
    job.deadline = __builtin_bswap32(job.deadline);
    REQUIRE((job.deadline > now) & (job.deadline - now <= MAX_JOB_SECONDS), "the deadline is past or too far off");
    REQUIRE(param(WHOLE(job.hash), TEXT(PARAM_JOB_HASH)), "the job hash is missing");
    job.proofs = PROOF_TOPLOC;
    param(WHOLE(job.proofs), TEXT(PARAM_PROOFS));
    REQUIRE((job.proofs != 0) & !(job.proofs & ~(PROOF_TOPLOC | PROOF_TEE)), "unknown proof types");

    REQUIRE(otxn_id(WHOLE(cref), 0) == sizeof cref, "cannot read the transaction");
    job.agent = owner;
    job.job_cap = agent.job_cap;
    job.day_cap = agent.day_cap;
    job.opened_ledger = ledger;
    agent.balance -= job.amount;
    agent.jobs++;
}

INLINE void release(uint32_t now) {
    REQUIRE(now <= job.deadline, "the deadline has passed");
    uint32_t today = now / 86400;
    if (agent.day != today) {
        agent.day = today;
        agent.released = 0;
    }
    job.status = STATUS_BLOCKED;
    if (job.amount > job.job_cap) {
        job.reason = REASON_JOB_CAP;
    } else if (agent.released + job.amount > job.day_cap) {
        job.reason = REASON_DAY_CAP;
    } else {
        job.status = STATUS_RELEASED;
        agent.released += job.amount;
    }
}

// decide settles where a job's money goes. A job that has a status is one whose payout failed.
INLINE void decide(int action, uint32_t now) {
    int by_worker = same_account(&sender, &desk.worker);
    if (action == ACT_RESEND) {
        REQUIRE(job.status, "the job has no failed payout");
        // A failed try can cost the provider a fee, so strangers may not make one.
        REQUIRE((job.status != STATUS_RELEASED) | by_worker | same_account(&sender, &job.provider),
                "not the worker or the provider");
    } else if (action == ACT_TIMEOUT) {
        REQUIRE(now > job.deadline, "the deadline has not passed");
        if (job.status <= STATUS_RELEASED) {
            job.reason = job.status ? REASON_PAYOUT_FAILED : REASON_TIMEOUT;
            job.status = STATUS_RETURNED;
        }
    } else {
        REQUIRE(by_worker, "not the worker");
        REQUIRE(!job.status, "the job is already decided");
        if (action == ACT_RELEASE) {
            release(now);
        } else {
            job.status = STATUS_RETURNED;
            job.reason = REASON_BAD_PROOFS;
        }
    }
}

int64_t hook(uint32_t reserved) {
    (void)reserved;
    _g(1, 1);
    REQUIRE((hook_account(WHOLE(self)) == sizeof self) && (otxn_field(WHOLE(sender), ACCOUNT) == sizeof sender),
            "cannot read the transaction");
    int64_t type = otxn_type();
    static uint8_t given;
    int has_action = param(WHOLE(given), TEXT(PARAM_ACTION));
    int action = given, is_set_up = load(WHOLE(desk), TEXT(DESK_KEY));
    if (same_account(&sender, &self))
        set_up(type == INVOKE, action, is_set_up);
    REQUIRE(is_set_up, "not set up yet");

    int funds = type == PAYMENT;
    if (funds & (action == ACT_TOP_UP))
        accept(TEXT("desk: topped up"), 0);
    REQUIRE(funds ? !has_action : (type == INVOKE) & (action >= ACT_OPEN) & (action <= ACT_TERMS), "unknown action");
    int opens = action == ACT_OPEN, withdraws = action == ACT_WITHDRAW, sets_terms = funds | (action == ACT_TERMS);
    int ends_job = !(opens | withdraws | sets_terms);

    owner = sender;
    if (opens)
        param(WHOLE(owner), TEXT(PARAM_AGENT));
    if (ends_job) {
        param(WHOLE(cref), TEXT(PARAM_CREF));
        REQUIRE(load(WHOLE(job), WHOLE(cref)), "no such job or agent");
        owner = job.agent;
    }
    int known = load(WHOLE(agent), WHOLE(owner));
    REQUIRE(known | funds, "the agent has not funded the desk");
    int64_t spare = fee_balance(&self);
    uint32_t ledger = ledger_seq(), now = ledger_last_time();

    if (funds) {
        uint64_t amount = deposit();
        if (!known) {
            REQUIRE(amount >= MIN_DEPOSIT, "the first deposit is under the minimum");
            REQUIRE(spare > FEE_FLOOR, "its fee balance is at the floor");
            agent.job_cap = agent.day_cap = UINT64_MAX;
        }
        agent.balance += amount;
        desk.owed += amount;
    }
    if (sets_terms)
        read_terms();
    if (opens)
        open_job(spare, ledger, now);

    int closes = 0;
    if (ends_job | withdraws) {
        Payout *payout = withdraws ? &agent.payout : &job.payout;
        drop_lapsed(payout, spare, ledger);
        uint64_t amount = job.amount;
        if (withdraws) {
            amount = agent.withdrawing += agent.balance;
            agent.balance = 0;
            job.status = STATUS_WITHDRAWN;
            REQUIRE(amount || !agent.jobs, "there is nothing to withdraw");
            closes = !amount;
        } else {
            decide(action, now);
        }
        const Account *payee = job.status == STATUS_RELEASED ? &job.provider : &owner;
        // A payout inherits the burden of an emitted request, which multiplies the fee that its payee bears.
        REQUIRE((otxn_burden() == 1) | same_account(&sender, payee), "only the payee may raise a payout's burden");
        if (!closes)
            pay(payout, &self, payee, &cref, amount, spare, ledger, now);
    }

    save(WHOLE(desk), TEXT(DESK_KEY));
    save(&agent, closes ? 0 : sizeof agent, WHOLE(owner));
    if (opens | ends_job)
        save(WHOLE(job), WHOLE(cref));
    if (opens)
        accept(WHOLE(cref), 0);
    if (funds)
        accept(TEXT(ANSWER_FUNDED), 0);
    if (job.status == STATUS_RELEASED)
        accept(TEXT(ANSWER_RELEASED), 0);
    if (job.status == STATUS_BLOCKED)
        accept(TEXT("desk: blocked by a cap"), 0);
    if (job.status == STATUS_RETURNED)
        accept(TEXT("desk: returned"), 0);
    return accept(TEXT("desk: done"), 0);
}

// cbak books a payout that got into a ledger, where it may still have failed. The ledger may never
// call it for one that expired, so that case is left to drop_lapsed.
int64_t cbak(uint32_t expired) {
    _g(1, 1);
    REQUIRE(!expired, "the payout expired");
    static Hash hash;
    otxn_id(WHOLE(hash), 0);
    otxn_field(WHOLE(cref), INVOICE_ID);
    otxn_field(WHOLE(owner), DESTINATION);
    meta_slot(ENTRY_SLOT);
    int failed = number_in(TRANSACTION_RESULT, 0) != 0;

    load(WHOLE(desk), TEXT(DESK_KEY));
    int for_job = load(WHOLE(job), WHOLE(cref));
    if (for_job)
        owner = job.agent;
    load(WHOLE(agent), WHOLE(owner));
    Payout *payout = for_job ? &job.payout : &agent.payout;
    REQUIRE(same_hash(&hash, &payout->hash), "not a payout that it awaits");

    uint64_t amount = for_job ? job.amount : agent.withdrawing;
    uint64_t left = failed ? amount - payout->payee_fee : 0;
    desk.owed -= amount - left + payout->desk_fee;
    clear_payout(payout);

    // What a provider could not take waits in the job. What an agent could not take joins its balance.
    int waits = failed & (job.status == STATUS_RELEASED);
    job.amount = left;
    if (!waits) {
        agent.balance += left;
        agent.jobs -= for_job;
    }
    if (for_job)
        save(&job, waits ? sizeof job : 0, WHOLE(cref));
    else
        agent.withdrawing = 0;
    int closes = !for_job & !agent.balance & !agent.jobs;
    save(&agent, closes ? 0 : sizeof agent, WHOLE(owner));
    save(WHOLE(desk), TEXT(DESK_KEY));
    return accept(TEXT("desk: booked"), 0);
}
