package network

// Desk is the Xahau desk that members use unless their settings name another.
type Desk struct {
	// URL is a Xahau node's WebSocket.
	URL       string `json:"url"`
	NetworkID uint32 `json:"network_id"`
	Account   string `json:"account"`
	API       string `json:"api"`
}
