#!/bin/sh
# Compiles each Solidity file named, or else those beside this script, and writes the runtime
# bytecode of contract X in X.sol to X.hex beside it. Needs Node. Set SOLC to use an installed solcjs.
set -eu

[ $# -gt 0 ] || set -- "$(dirname "$0")"/*.sol
root=$(git rev-parse --show-toplevel)

for source; do
	name=$(basename "$source" .sol)
	folder=$(cd "$(dirname "$source")" && git rev-parse --show-prefix)
	(
		cd "$root"
		# shellcheck disable=SC2086 # The default is a command with arguments.
		node -e '
			const [path, name] = process.argv.slice(1);
			console.log(JSON.stringify({
				language: "Solidity",
				sources: { [path]: { content: require("fs").readFileSync(path, "utf8") } },
				settings: {
					evmVersion: "cancun", viaIR: true, optimizer: { enabled: true, runs: 10000 },
					metadata: { appendCBOR: false },
					outputSelection: { [path]: { [name]: ["evm.deployedBytecode.object"] } },
				},
			}));' "$folder$name.sol" "$name" |
			${SOLC:-npx --yes solc@0.8.39} --standard-json --base-path . |
			node -e '
				const [path, name] = process.argv.slice(1), fs = require("fs");
				const text = fs.readFileSync(0, "utf8"), output = JSON.parse(text.slice(text.indexOf("{")));
				for (const fault of output.errors ?? []) console.error(fault.formattedMessage);
				if (output.errors?.length) process.exit(1);
				fs.writeFileSync(path.replace(/sol$/, "hex"), output.contracts[path][name].evm.deployedBytecode.object);
			' "$folder$name.sol" "$name"
	)
done
