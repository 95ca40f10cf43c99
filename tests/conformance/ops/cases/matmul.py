"""Products of matrices, einsum and attention."""

import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program


def add_products(case: Program) -> None:
    for left, right in (
        *(((6, 4), (4, 3)), ((6, 2, 4), (4, 3)), ((2, 4), (6, 4, 3)), ((4,), (4,))),
        *(
            ((4,), (6, 4, 3)),
            ((6, 2, 4), (4,)),
            ((6, 1, 2, 4), (3, 4, 5)),
            ((3, 0), (0, 2)),
        ),
    ):
        case(paddle.matmul, case.normal(*left), case.normal(*right))
    x, y = case.normal(6, 4, 4, unknown=1), case.normal(6, 4, 4, unknown=1)
    for transpose_x, transpose_y in ((True, False), (False, True), (True, True)):
        case(paddle.matmul, x, y, transpose_x, transpose_y)
        case.legacy(
            "matmul",
            {"X": x, "Y": y},
            transpose_X=transpose_x,
            transpose_Y=transpose_y,
            alpha=0.5,
        )
    case(paddle.matmul, case.integers(-9, 9, 6, 4), case.integers(-9, 9, 4, 2))
    matrix, vector = case.normal(4, 3), case.normal(3)
    case(paddle.bmm, x, y)
    case(paddle.mv, matrix, vector)
    case(paddle.dot, matrix, case.normal(4, 3))
    case(paddle.dot, vector, vector)
    case(paddle.outer, vector, matrix)
    case(paddle.inner, matrix, matrix)
    case(F.linear, x, matrix, vector)
    case(paddle.addmm, vector, case.normal(6, 4), matrix, 0.5, 2.0)
    case.pir(paddle.baddbmm, x, x, y, 0.5, 2.0)
    case(paddle.linalg.multi_dot, [case.normal(4), matrix, case.normal(3, 5)])
    case(F.bilinear, matrix, case.normal(4, 5), case.normal(2, 3, 5), case.normal(1, 2))
    case(paddle.kron, matrix, case.normal(2, 2, 3))
    case(paddle.cross, matrix, case.normal(4, 3))
    case(paddle.cross, case.normal(3, 3), case.normal(3, 3), axis=1)
    case.pir(paddle.tensordot, case.normal(6, 4, 3), matrix)
    case.legacy("mul", {"X": x, "Y": case.normal(16, 3)})
    case.legacy(
        "mul", {"X": x, "Y": case.normal(2, 2, 3)}, x_num_col_dims=2, y_num_col_dims=2
    )
    case.legacy(
        "fc",
        {"Input": x, "W": matrix, "Bias": vector},
        in_num_col_dims=2,
        activation_type="relu",
    )


def add_einsums(case: Program) -> None:
    sizes = {"b": 6, "h": 2, "i": 3, "j": 4, "k": 5, "d": 3, "A": 2}
    for equation in (
        *(
            "ij,jk->ik",
            "ij,jk",
            "bhid,bhjd->bhij",
            "bhij,bjhd->bihd",
            "ij->ji",
            "ij->",
            "ji",
        ),
        *(
            "i,j->ij",
            "i,i->",
            "ii->i",
            "ii",
            "bij,bij->bi",
            "bi,ijk,bj->bk",
            "ij,kd->j",
        ),
        *("...ij,...jk->...ik", "i...,i...->...", "Ai,ij", "biji->jb"),
    ):
        terms = equation.split("->")[0].replace("...", "bh").split(",")
        case(
            paddle.einsum,
            equation,
            *(case.normal(*(sizes[c] for c in term)) for term in terms),
        )
    case(
        paddle.einsum,
        "...ij,...jk->...ik",
        case.normal(6, 1, 3, 4),
        case.normal(2, 4, 5),
    )


def add_attention(case: Program) -> None:
    query, key, value = (case.normal(6, 5, 2, 8) for _ in range(3))
    attention = F.scaled_dot_product_attention
    case.pir(attention, query, key, value, training=False)
    case.pir(attention, query, key, value, is_causal=True, training=False)
    case.pir(attention, query, key, value, case.normal(6, 1, 5, 5), training=False)
    case(paddle.nn.MultiHeadAttention(8, 2), case.normal(6, 5, 8, unknown=2))


def add_cases(case: Program) -> None:
    add_products(case)
    add_einsums(case)
    add_attention(case)
