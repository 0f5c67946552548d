"""Guards LangChain models, chains and agents."""
