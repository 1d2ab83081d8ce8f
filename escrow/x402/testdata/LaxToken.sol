// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Token} from "internal/dev/devchain/contracts/Token.sol";

/// A faulty token: it never reverts, and announces AuthorizationUsed without moving anything.
contract LaxToken is Token {
    function move(address, address, uint256) internal override {}

    function spend(address signer, bytes32 nonce, bytes32, bytes memory) internal override {
        authorizationState[signer][nonce] = true;
    }
}
