"""A guarded call in OpenAI's wire format, which the proxy and the `openai` client share."""
