"""How traces, training files, catalogs and study files are known. Their readers load only when one is read."""

from workbench.formats.format import CATALOG, STUDY, TRACE, TRAINING, Format

CHAKRA = Format("a Chakra trace", TRACE, file_name=r"\.et(?:\.gz)?$", is_decisive=True)
KINETO = Format("a PyTorch profiler trace", TRACE, r'(?:^|[{,])\s*"traceEvents"\s*:', is_decisive=True)
SIMAI = Format("a SimAI workload", TRACE, r"\A\W*[^\n]*model_parallel_NPU_group", is_decisive=True)


def _with_key(name: str, role: str, key: str) -> Format:
    def accepts(tree: object) -> bool:
        return isinstance(tree, dict) and any(str(each).lower() == key for each in tree)

    return Format(name, role, rf"""^[ \t{{]{{0,9}}["']?{key}["']? *:""", accepts=accepts)


FORMATS = (
    *(CHAKRA, KINETO, SIMAI),
    _with_key("a study file", STUDY, "study"),
    _with_key("a training file", TRAINING, "model"),
    _with_key("a catalog of parts", CATALOG, "nics"),
)
