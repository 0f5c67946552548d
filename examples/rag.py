"""A RAG app that abstains when its documents do not hold the answer, however sure the model is."""

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough

from sar_guard import Abstain, LocalChatModel, SARGuard

HANDBOOK = [
    "The Skarv lighthouse was built in 1871. It is made of granite.",
    "The ferry to Skarv leaves from Pier 4. The crossing takes forty minutes.",
]
QUESTIONS = ["What is the lighthouse made of?", "Who designed the lighthouse?", "Where does the ferry leave from?"]


class Handbook(BaseRetriever):
    """Stands in for a vector store: it finds the page that shares most words with the question."""

    def _get_relevant_documents(self, query, *, run_manager):
        words = set(query.lower().strip("?").split())
        return [Document(max(HANDBOOK, key=lambda page: len(words & set(page.lower().split()))))]


llm = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=40, seed=0)
prompt = ChatPromptTemplate(
    [("system", "Answer in one short sentence."), ("user", "{context}\n\nQuestion: {question}")]
)
context = Handbook() | (lambda pages: "\n".join(page.page_content for page in pages))
chain = {"context": context, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()

guard = SARGuard(
    threshold=0.5,
    grounding_threshold=0.5,
    on_uncertain=Abstain("The handbook does not say."),
    timeout=300,
)
app = guard.wrap(chain, include_verdict=True)

for question in QUESTIONS:
    result = app.invoke(question)
    verdict = result["verdict"]
    print(f"Q: {question}\nA: {result['output']}  ({verdict.status}: {verdict.reason or 'supported'})\n", flush=True)
