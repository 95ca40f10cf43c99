"""Recurrent layers."""

import paddle

from tests.conformance.ops.program import Program


def add_cases(case: Program) -> None:
    x = case.normal(6, 5, 4, unknown=2)
    lengths = case.data([5, 1, 3, 4, 2, 5], "int32")
    for layer in (paddle.nn.SimpleRNN, paddle.nn.GRU, paddle.nn.LSTM):
        case(layer(4, 3), x)
        case(layer(4, 3, time_major=True), x)
        case(layer(4, 3, num_layers=2, direction="bidirect", dropout=0.5), x)
        case(
            layer(4, 3, num_layers=2, direction="bidirect"), x, sequence_length=lengths
        )
    case(paddle.nn.SimpleRNN(4, 3, activation="relu"), x)
    case(paddle.nn.GRU(4, 3), x, case.normal(1, 6, 3, unknown=2), lengths)
    case(
        paddle.nn.LSTM(4, 3, num_layers=2),
        x,
        (case.normal(2, 6, 3, unknown=2), case.normal(2, 6, 3, unknown=2)),
    )
    shared = paddle.nn.GRU(4, 4)
    case(lambda: shared(shared(x)[0]))
    for cell in (paddle.nn.SimpleRNNCell, paddle.nn.GRUCell, paddle.nn.LSTMCell):
        case(cell(4, 3), case.normal(6, 4, unknown=1))
