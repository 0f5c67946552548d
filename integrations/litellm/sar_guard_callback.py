"""For a LiteLLM gateway in front of sar-guard. It concerns the models that have `sar_guard: true` in `model_info`."""

from litellm.integrations.custom_logger import CustomLogger

HEADERS = ("traceparent", "x-request-id")
ADDED_BY_LITELLM = ("headers", "trace_id", "used_client_oauth_token")


class Guarded(CustomLogger):
    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type):
        """On any error LiteLLM would ask a fallback, which the request itself may name, and serve that unjudged."""
        from litellm.proxy.proxy_server import llm_router

        if isinstance(name := data.get("model"), str) and any(map(is_guarded, llm_router.get_model_list(name) or ())):
            data["disable_fallbacks"] = True
        return data

    async def async_pre_call_deployment_hook(self, kwargs, call_type):
        """Tells sar-guard the call's id, user, metadata and trace, which LiteLLM would keep to itself."""
        if not is_guarded(kwargs):
            return None
        received = (kwargs.get("proxy_server_request") or {}).get("headers") or {}
        headers = {name: received[name] for name in HEADERS if name in received}
        headers["x-litellm-call-id"] = kwargs["litellm_call_id"]
        metadata = (kwargs.get("litellm_metadata") or kwargs.get("metadata") or {}).get("requester_metadata") or {}
        metadata = {name: value for name, value in metadata.items() if name not in ADDED_BY_LITELLM}
        fields = {name: value for name, value in (("user", kwargs.get("user")), ("metadata", metadata)) if value}
        return kwargs | {
            "extra_headers": (kwargs.get("extra_headers") or {}) | headers,
            "extra_body": (kwargs.get("extra_body") or {}) | fields,
        }


def is_guarded(deployment):
    return bool((deployment.get("model_info") or {}).get("sar_guard"))


guarded = Guarded()
