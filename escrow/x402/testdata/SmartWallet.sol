// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// An ERC-1271 wallet owned by private key 1. A signature is the owner's, then one byte that says
/// how much gas to waste, in units of 10,000.
contract SmartWallet {
    function isValidSignature(bytes32 digest, bytes calldata signature) external view returns (bytes4) {
        uint256 floor = gasleft() - uint256(uint8(signature[65])) * 10_000;
        while (gasleft() > floor) {}
        address signer = ecrecover(digest, uint8(signature[64]), bytes32(signature[:32]), bytes32(signature[32:64]));
        return signer == 0x7E5F4552091A69125d5DfCb7b8C2659029395Bdf ? this.isValidSignature.selector : bytes4(0);
    }
}
