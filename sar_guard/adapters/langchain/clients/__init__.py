"""How each class of LangChain chat model is asked for samples."""
