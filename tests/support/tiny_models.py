"""Real architectures with random weights, saved to a folder. They need no download."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}assistant: "
EVERY_BYTE = sorted(pre_tokenizers.ByteLevel.alphabet())
# Random bytes are seldom text, so a language model gets these alone. The last two are space and newline.
PRINTABLE = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def byte_tokenizer(alphabet=EVERY_BYTE, **settings):
    """One token a byte, so every character outside ASCII is split."""
    vocabulary = ["<s>", "<pad>", "</s>", *alphabet]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", pad_token="<pad>", eos_token="</s>", **settings
    )


def save_language_model(folder, kind="llama", template=TEMPLATE, generation=None, **sizes):
    ids = {"vocab_size": 3 + len(PRINTABLE), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(
        kind, **SIZES | ids | {"initializer_range": 0.2, "tie_word_embeddings": False} | sizes
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    model.generation_config.update(**generation or {})
    model.save_pretrained(folder)
    byte_tokenizer(PRINTABLE, chat_template=template).save_pretrained(folder)
    return str(folder)


def save_encoder(folder, labels=1, **sizes):
    """A cross-encoder; or with no labels, an embedding model."""
    shape = SIZES | {"vocab_size": 259, "max_position_embeddings": 514, "initializer_range": 0.2} | sizes
    config = AutoConfig.for_model("roberta", num_labels=labels or 1, **shape)
    torch.manual_seed(0)
    (AutoModelForSequenceClassification if labels else AutoModel).from_config(config).save_pretrained(folder)
    byte_tokenizer(model_max_length=512).save_pretrained(folder)
    return str(folder)
