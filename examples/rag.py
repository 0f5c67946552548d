"""A RAG app that cites its source, and withholds what its documents contradict or lack, however sure the model is."""

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough

from sar_guard import Abstain, LocalChatModel, SARGuard

HANDBOOK = {
    "lighthouse.md": "The Skarv lighthouse was built in 1871. It is made of granite.",
    "ferry.md": "The ferry to Skarv leaves from Pier 4. The crossing takes forty minutes.",
    "shop.md": "Books from the shop can be refunded within 30 days. Gift cards cannot be refunded.",
}
QUESTIONS = ["Hello! Where does the ferry leave from?", "Can gift cards be refunded?", "Who designed the lighthouse?"]


class Handbook(BaseRetriever):
    """Stands in for a vector store: it finds the page that shares most words with the question."""

    def _get_relevant_documents(self, query, *, run_manager):
        words = set(query.lower().strip("?").split())
        name = max(HANDBOOK, key=lambda name: len(words & set(HANDBOOK[name].lower().split())))
        return [Document(HANDBOOK[name], metadata={"source": name})]


llm = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=60, seed=0)
system = "You are a polite guide. Start with 'Hello!', then answer in one short sentence."
prompt = ChatPromptTemplate([("system", system), ("user", "{context}\n\nQuestion: {question}")])
context = Handbook() | (lambda pages: "\n".join(page.page_content for page in pages))
chain = {"context": context, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()

guard = SARGuard(threshold=0.5, on_uncertain=Abstain("Please ask at the desk."), timeout=300)
app = guard.wrap(chain, include_verdict=True)

for question in QUESTIONS:
    result = app.invoke(question)
    verdict = result["verdict"]
    print(f"Q: {question}\nA: {result['output']}  ({verdict.status})")
    for claim in verdict.sentences:
        cited = [f'{each.name}: "{HANDBOOK[each.name][each.start : each.end]}"' for each in claim.sources]
        print("  ", claim.support, *cited)
    print(flush=True)
