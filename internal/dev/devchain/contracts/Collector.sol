// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

interface Receivable {
    function receiveWithAuthorization(
        address from,
        address to,
        uint256 value,
        uint256 validAfter,
        uint256 validBefore,
        bytes32 nonce,
        bytes calldata signature
    ) external;
    function transfer(address to, uint256 value) external returns (bool);
}

/// A stand-in for x402's EIP-3009 deposit collector: it takes a signed deposit and hands it to Channels.
contract Collector {
    address private constant CHANNELS = 0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003;

    function collect(address payer, address token, uint256 amount, bytes32 id, bytes calldata data) external {
        require(msg.sender == CHANNELS, "only the channel contract collects");
        (uint256 validAfter, uint256 validBefore, uint256 salt, bytes memory signature) =
            abi.decode(data, (uint256, uint256, uint256, bytes));
        bytes32 nonce = keccak256(abi.encode(id, salt));
        Receivable(token).receiveWithAuthorization(payer, address(this), amount, validAfter, validBefore, nonce, signature);
        require(Receivable(token).transfer(CHANNELS, amount), "the token refused");
    }
}
