// Stands in for Node's "url" module in a page's bundle. Only the SDK's server side uses it.

/** @param {string} domain */
export const domainToASCII = (domain) => new URL(`http://${domain}`).hostname;
