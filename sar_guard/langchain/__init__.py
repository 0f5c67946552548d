"""The three ways into a LangChain app: chat-model wrapper, chain wrapper and callback."""
