"""The quirks of each kind of server, one file a server."""
