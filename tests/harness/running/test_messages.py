from hypothesis import given, settings
from hypothesis import strategies as st

from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.records import Kernel, Result

TEXT = st.text(st.characters(exclude_characters="\0") | st.sampled_from("\n\udcff"), max_size=8)
TEXTS = st.lists(TEXT)
RESULTS = st.builds(Result, TEXT, st.just("fail"), log=TEXT, kernels=TEXTS, warnings=TEXTS, choices=TEXTS)
KERNELS = st.builds(
    Kernel, TEXT, TEXT, TEXT, st.integers(), st.dictionaries(TEXT, TEXT | st.none()), TEXT, TEXT, helpers=st.lists(TEXT)
)
FAILURES = st.builds(Failure, st.just("crash"), TEXT, arguments=st.lists(TEXT | st.integers()))
MESSAGES = st.one_of(
    st.builds(messages.Reported, RESULTS, st.lists(KERNELS, max_size=2), st.lists(TEXT)),
    st.builds(messages.Listed, st.dictionaries(TEXT, TEXT), st.lists(TEXT)),
    st.builds(messages.Compiled, TEXT, FAILURES),
    st.builds(messages.Ran),
)


@settings(derandomize=True, deadline=None)
@given(MESSAGES)
def test_a_message_is_one_line_and_arrives_as_it_was_sent(message):
    line = messages.encode(message)
    assert line.index(b"\n") == len(line) - 1
    assert messages.decode(line) == message
