"""An extraction chain that stores the fields that the model is sure of, and sends the others to review.

It needs a server that can follow a schema, at BASE_URL: see integrations/llama.cpp.
"""

import os

from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from sar_guard import SARGuard

NOTES = ["Maria, from Lisbon, is 34 years old.", "Tom lives in Dublin and has just retired."]


class Person(BaseModel):
    name: str
    city: str
    age: int


base_url = os.environ.get("BASE_URL", "http://localhost:8000/v1")
llm = ChatOpenAI(base_url=base_url, model=os.environ.get("MODEL", "smol"), api_key="none", temperature=0, seed=0)
prompt = ChatPromptTemplate(
    [
        ("user", "Extract the person: Ken, who is 51 years old, lives in Osaka."),
        ("assistant", '{{"name": "Ken", "city": "Osaka", "age": 51}}'),
        ("user", "Extract the person: Ines lives in Porto. She is 68."),
        ("assistant", '{{"name": "Ines", "city": "Porto", "age": 68}}'),
        ("user", "Extract the person: {input}"),
    ]
)
guard = SARGuard(threshold=0.7, max_sample_tokens=40, timeout=300)
extract = guard.wrap(prompt | llm.with_structured_output(Person), include_verdict=True)

review_queue = []
for note in NOTES:
    result = extract.invoke({"input": note})
    found, verdict = result["output"].model_dump(), result["verdict"]
    weak = list(found) if verdict.status == "failed" else verdict.weak_fields
    review_queue += [{"note": note, "field": field, "guess": found[field]} for field in weak]
    stored = {field: value for field, value in found.items() if field not in weak}
    confidences = {field: round(confidence, 2) for field, confidence in verdict.fields.items()}
    print(f"Q: {note}\nA: stored {stored}; to review {weak}  {confidences}\n", flush=True)

print("Waiting for review:", *review_queue, sep="\n")
