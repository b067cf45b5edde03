"""Why a job got slower: the evidence as tables, and the causes that it points to."""
