"""The web page on which an owner answers a request for consent. The broker uses `messages`.

Runs in: a sandbox of its own, with its listening sockets and a channel to the broker.
A bug here: can show or answer a request whose link a visitor brings, and no other. One in
`process.keep_to_visitors` can let the page, if taken over, reach any host.
"""
