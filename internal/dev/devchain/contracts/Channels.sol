// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

interface Money {
    function balanceOf(address owner) external view returns (uint256);
    function transfer(address to, uint256 value) external returns (bool);
}

interface DepositCollector {
    function collect(address payer, address token, uint256 amount, bytes32 id, bytes calldata data) external;
}

interface SigningWallet {
    function isValidSignature(bytes32 digest, bytes calldata signature) external view returns (bytes4);
}

/// A stand-in for x402's batch-settlement contract, with the same interface and rules. It is for play money
/// only. It has no constructor, so it works wherever its code is placed.
contract Channels {
    struct Config {
        address payer;
        address payerAuthorizer;
        address receiver;
        address receiverAuthorizer;
        address token;
        uint40 withdrawDelay;
        bytes32 salt;
    }

    struct Voucher {
        Config channel;
        uint128 ceiling;
    }

    struct Row {
        Voucher voucher;
        bytes signature;
        uint128 total;
    }

    struct Channel {
        uint128 balance;
        uint128 totalClaimed;
    }

    struct Withdrawal {
        uint128 amount;
        uint40 initiatedAt;
    }

    struct Earnings {
        uint128 totalClaimed;
        uint128 totalSettled;
    }

    bytes32 private constant DOMAIN =
        keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)");
    bytes32 private constant CONFIG = keccak256(
        "ChannelConfig(address payer,address payerAuthorizer,address receiver,address receiverAuthorizer,address token,uint40 withdrawDelay,bytes32 salt)"
    );
    bytes32 private constant VOUCHER = keccak256("Voucher(bytes32 channelId,uint128 maxClaimableAmount)");
    bytes32 private constant REFUND = keccak256("Refund(bytes32 channelId,uint256 nonce,uint128 amount)");
    bytes32 private constant ENTRY =
        keccak256("ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)");
    bytes32 private constant BATCH = keccak256(
        "ClaimBatch(ClaimEntry[] claims)ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)"
    );
    uint256 private constant HALF_ORDER = 0x7FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5D576E7357A4501DDFE92F46681B20A0;

    mapping(bytes32 => Channel) public channels;
    mapping(bytes32 => Withdrawal) public pendingWithdrawals;
    mapping(bytes32 => uint256) public refundNonce;
    mapping(address => mapping(address => Earnings)) public receivers;

    event ChannelCreated(bytes32 indexed channelId, Config config);
    event ChannelClosed(bytes32 indexed channelId, Config config);
    event Deposited(bytes32 indexed channelId, address indexed sender, uint128 amount, uint128 newBalance);
    event Claimed(bytes32 indexed channelId, address indexed sender, uint128 claimAmount, uint128 newTotalClaimed);
    event Settled(address indexed receiver, address indexed token, address indexed sender, uint128 amount);
    event Refunded(bytes32 indexed channelId, address indexed sender, uint128 amount);
    event WithdrawInitiated(bytes32 indexed channelId, uint128 amount, uint40 finalizeAfter);
    event WithdrawFinalized(bytes32 indexed channelId, address indexed sender, uint128 amount);

    function deposit(Config calldata config, uint128 amount, address collector, bytes calldata data) external {
        require(amount > 0, "nothing to deposit");
        require(config.payer != address(0) && config.token != address(0), "a zero address");
        require(config.receiver != address(0) && config.receiverAuthorizer != address(0), "a zero address");
        require(config.withdrawDelay >= 15 minutes && config.withdrawDelay <= 30 days, "the delay is out of range");

        bytes32 id = getChannelId(config);
        Channel storage channel = channels[id];
        if (channel.balance == 0 && channel.totalClaimed == 0) emit ChannelCreated(id, config);
        channel.balance += amount;
        emit Deposited(id, msg.sender, amount, channel.balance);

        uint256 held = Money(config.token).balanceOf(address(this));
        DepositCollector(collector).collect(config.payer, config.token, amount, id, data);
        require(Money(config.token).balanceOf(address(this)) == held + amount, "the deposit did not arrive");
    }

    function claim(Row[] calldata rows) external {
        require(rows.length > 0, "no rows");
        for (uint256 i = 0; i < rows.length; i++) {
            requireReceiver(rows[i].voucher.channel);
            claimRow(rows[i]);
        }
    }

    function claimWithSignature(Row[] calldata rows, bytes calldata signature) external {
        require(rows.length > 0, "no rows");
        address authorizer = rows[0].voucher.channel.receiverAuthorizer;
        bytes32[] memory entries = new bytes32[](rows.length);
        for (uint256 i = 0; i < rows.length; i++) {
            Voucher calldata voucher = rows[i].voucher;
            require(voucher.channel.receiverAuthorizer == authorizer, "the rows have different authorizers");
            entries[i] = keccak256(abi.encode(ENTRY, getChannelId(voucher.channel), voucher.ceiling, rows[i].total));
            claimRow(rows[i]);
        }
        bytes32 batch = digest(abi.encode(BATCH, keccak256(abi.encodePacked(entries))));
        require(signed(authorizer, batch, signature), "a bad signature");
    }

    function settle(address receiver, address token) external {
        Earnings storage earnings = receivers[receiver][token];
        uint128 due = earnings.totalClaimed - earnings.totalSettled;
        if (due == 0) return;
        earnings.totalSettled = earnings.totalClaimed;
        emit Settled(receiver, token, msg.sender, due);
        require(Money(token).transfer(receiver, due), "the token refused");
    }

    function refund(Config calldata config, uint128 amount) external {
        requireReceiver(config);
        payBack(config, getChannelId(config), amount);
    }

    function refundWithSignature(Config calldata config, uint128 amount, uint256 nonce, bytes calldata signature)
        external
    {
        bytes32 id = getChannelId(config);
        require(nonce == refundNonce[id], "a wrong nonce");
        require(
            signed(config.receiverAuthorizer, digest(abi.encode(REFUND, id, nonce, amount)), signature), "a bad signature"
        );
        payBack(config, id, amount);
    }

    function initiateWithdraw(Config calldata config, uint128 amount) external {
        requirePayer(config);
        bytes32 id = getChannelId(config);
        require(pendingWithdrawals[id].initiatedAt == 0, "a withdrawal is pending");
        require(amount > 0 && amount <= free(id), "more than is free");
        pendingWithdrawals[id] = Withdrawal(amount, uint40(block.timestamp));
        emit WithdrawInitiated(id, amount, uint40(block.timestamp) + config.withdrawDelay);
    }

    function finalizeWithdraw(Config calldata config) external {
        requirePayer(config);
        bytes32 id = getChannelId(config);
        Withdrawal memory pending = pendingWithdrawals[id];
        require(pending.initiatedAt != 0, "no withdrawal is pending");
        require(block.timestamp >= pending.initiatedAt + config.withdrawDelay, "the delay has not passed");
        delete pendingWithdrawals[id];
        uint128 amount = least(pending.amount, free(id));
        emit WithdrawFinalized(id, msg.sender, amount);
        payPayer(config, id, amount);
    }

    function multicall(bytes[] calldata calls) external returns (bytes[] memory results) {
        results = new bytes[](calls.length);
        for (uint256 i = 0; i < calls.length; i++) {
            (bool done, bytes memory result) = address(this).delegatecall(calls[i]);
            if (!done) {
                assembly ("memory-safe") {
                    revert(add(result, 32), mload(result))
                }
            }
            results[i] = result;
        }
    }

    function getChannelId(Config calldata config) public view returns (bytes32) {
        return digest(abi.encode(CONFIG, config));
    }

    function claimRow(Row calldata row) private {
        Config calldata config = row.voucher.channel;
        bytes32 id = getChannelId(config);
        Channel storage channel = channels[id];
        if (row.total <= channel.totalClaimed) return;
        require(row.total <= row.voucher.ceiling, "more than the voucher allows");
        require(row.total <= channel.balance, "more than the balance");

        bytes32 voucher = digest(abi.encode(VOUCHER, id, row.voucher.ceiling));
        bool good = config.payerAuthorizer == address(0)
            ? signed(config.payer, voucher, row.signature)
            : signedByKey(config.payerAuthorizer, voucher, row.signature);
        require(good, "a bad signature");

        uint128 gain = row.total - channel.totalClaimed;
        channel.totalClaimed = row.total;
        receivers[config.receiver][config.token].totalClaimed += gain;
        emit Claimed(id, msg.sender, gain, row.total);
    }

    function payBack(Config calldata config, bytes32 id, uint128 asked) private {
        require(asked > 0, "nothing to refund");
        refundNonce[id]++;
        uint128 amount = least(asked, free(id));
        if (amount == 0) return;
        if (pendingWithdrawals[id].amount > amount) {
            pendingWithdrawals[id].amount -= amount;
        } else {
            delete pendingWithdrawals[id];
        }
        emit Refunded(id, msg.sender, amount);
        payPayer(config, id, amount);
    }

    function payPayer(Config calldata config, bytes32 id, uint128 amount) private {
        if (amount == 0) return;
        channels[id].balance -= amount;
        if (channels[id].balance == 0) emit ChannelClosed(id, config);
        require(Money(config.token).transfer(config.payer, amount), "the token refused");
    }

    function requirePayer(Config calldata config) private view {
        require(msg.sender == config.payer || msg.sender == config.payerAuthorizer, "not the payer");
    }

    function requireReceiver(Config calldata config) private view {
        require(msg.sender == config.receiver || msg.sender == config.receiverAuthorizer, "not the receiver");
    }

    function free(bytes32 id) private view returns (uint128) {
        return channels[id].balance - channels[id].totalClaimed;
    }

    function digest(bytes memory message) private view returns (bytes32) {
        bytes32 domain =
            keccak256(abi.encode(DOMAIN, keccak256("x402 Batch Settlement"), keccak256("1"), block.chainid, address(this)));
        return keccak256(abi.encodePacked("\x19\x01", domain, keccak256(message)));
    }

    function signed(address signer, bytes32 hash, bytes calldata signature) private view returns (bool) {
        if (signer.code.length == 0) return signedByKey(signer, hash, signature);
        (bool answered, bytes memory answer) =
            signer.staticcall(abi.encodeCall(SigningWallet.isValidSignature, (hash, signature)));
        return answered && answer.length >= 32 && bytes32(answer) == bytes32(SigningWallet.isValidSignature.selector);
    }

    function signedByKey(address signer, bytes32 hash, bytes calldata signature) private pure returns (bool) {
        if (signature.length != 65) return false;
        (bytes32 r, bytes32 s) = abi.decode(signature, (bytes32, bytes32));
        return uint256(s) <= HALF_ORDER && ecrecover(hash, uint8(signature[64]), r, s) == signer;
    }

    function least(uint128 a, uint128 b) private pure returns (uint128) {
        return a < b ? a : b;
    }
}
