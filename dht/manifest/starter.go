package manifest

import (
	"fmt"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/money"
)

const starter = `{
  "name": "%[1]s",
  "version": "0.1.0",
  "description": "Say here what this agent does for its buyers.",
  "operator": "%[2]s",
  "capabilities": [
    {
      "id": "compute.%[1]s@1",
      "description": "Say here what one call returns.",
      "input": {
        "type": "object",
        "properties": {
          "text": { "type": "string" }
        }
      },
      "output": { "type": "object" },
      "pricing": { "model": "fixed", "price": "%[3]s" },
      "sla": { "deliverWithin": "30s", "maxConcurrent": 8 }
    }
  ],
  "endpoint": { "transport": "websocket" }
}
`

// Starter is an agent.json with one capability. Any text will do for name, such as a folder's.
func Starter(name string, operator common.Address, price money.Amount) []byte {
	return fmt.Appendf(nil, starter, ValidName(name), operator.Hex(), price.Dollars())
}

// ValidName turns any text into a name for an agent.json.
func ValidName(text string) string {
	name := strings.TrimRight(fmt.Sprintf("%.32s", slug(text)), "-")
	if len(name) < 3 {
		name += "-agent"
	}
	return name
}
