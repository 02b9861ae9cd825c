from interlock.contracts import Toolbox, ToolError

tools = Toolbox()
ARTICLES = {
    "kb-1": "Delivery: parcels arrive within five working days, and the tracking link is in the confirmation mail.",
    "kb-2": "Returns: anything unused can be sent back within 30 days, with the label from the orders page.",
    "kb-3": "Account: a forgotten password can be reset from the sign-in page.",
}


@tools.read("articles.search", authoritative=True)
def search(words: str) -> dict[str, str]:
    """The help articles that hold any of these words, by id."""
    wanted = words.lower().split()
    return {name: text for name, text in ARTICLES.items() if any(word in text.lower() for word in wanted)}


@tools.read("articles.get", authoritative=True)
def get(article: str) -> dict[str, str]:
    if article not in ARTICLES:
        raise ToolError("there is no such article")
    return {"article": article, "text": ARTICLES[article]}
