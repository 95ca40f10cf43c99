"""Blocks of vision models, on each row of the batch as a small image."""

import paddle
import paddle.nn.functional as F
from paddle import nn


def _image(m, h, channels=4):
    return paddle.tanh(m.layer(nn.Conv2D, 1, channels, 3, padding=1)(h.unsqueeze(1)))


def _back(m, h, x):
    return h + F.adaptive_avg_pool2d(x, [m.T, m.D]).mean(1)


def dilated_depthwise(m, h):
    padding = m.choose("SAME", 2, [2, 2, 3, 1])
    layer = m.layer(nn.Conv2D, 4, 8, 3, 1, padding, m.choose(1, 2), 4)
    return _back(m, h, layer(_image(m, h)))


def padded_by_mode(m, h):
    mode = m.choose("reflect", "replicate", "circular")
    layer = m.layer(nn.Conv2D, 4, 3, 3, padding=1, padding_mode=mode)
    return _back(m, h, layer(_image(m, h)))


def channels_last(m, h):
    layer = m.layer(nn.Conv2D, 1, 5, 3, padding=1, data_format="NHWC")
    x = F.avg_pool2d(layer(h.unsqueeze(-1)), 3, 1, 1, data_format="NHWC")
    return h + x.mean(-1)


def volume(m, h):
    x = m.layer(nn.Conv3D, 1, 2, 3, padding=1)(_image(m, h).unsqueeze(1))
    return _back(
        m, h, F.max_pool3d(x, [2, 1, 2])[:, :, 0] + x.mean([2, 3, 4])[..., None, None]
    )


def shuffled_pixels(m, h):
    x = F.pixel_shuffle(F.channel_shuffle(_image(m, h, 8), 2), 2)
    return _back(
        m, h, F.pixel_unshuffle(m.layer(nn.Conv2D, 2, 1, 2, padding="SAME")(x), 2)
    )


def rounded_up_pool(m, h):
    exclusive = m.choose(True, False)
    x = F.avg_pool2d(_image(m, h), 3, 2, 1, exclusive=exclusive)
    return _back(m, h, x) + _back(
        m, h, F.max_pool2d(_image(m, h), 2, 2, ceil_mode=True)
    )


def adaptive_maximum(m, h):
    return _back(m, h, F.adaptive_max_pool2d(_image(m, h), [2, 3]))


def resized_by_scale(m, h):
    mode, corners = m.choose("bilinear", "bicubic"), m.choose(True, False)
    scale = m.choose(0.75, 1.5, 2)
    x = F.interpolate(_image(m, h), None, scale, mode, corners)
    return _back(m, h, x * x)


def warped(m, h):
    x = _image(m, h)
    grid = 1.2 * _image(m, h, 2).transpose([0, 2, 3, 1])
    padding = m.choose("zeros", "border", "reflection")
    return _back(
        m, h, F.grid_sample(x, grid, "bilinear", padding, m.choose(True, False))
    )


def patches(m, h):
    x = F.unfold(_image(m, h, 2), 3, 1, 1).transpose([0, 2, 1])
    return h + m.linear(18, 1)(x).reshape([-1, m.T, m.D])


def local_response(m, h):
    return _back(m, h, F.local_response_norm(_image(m, h, 6) * 3, 3, 0.1))


def learnt_slope(m, h):
    return _back(m, h, m.layer(nn.PReLU, m.choose(1, 4))(_image(m, h)))


def shifted_windows(m, h):
    size = m.divisor(m.T)
    x = paddle.roll(m.linear()(h), -1, 1).reshape([-1, size, m.D])
    places = paddle.arange(size)
    offsets = (places.unsqueeze(0) - places.unsqueeze(1) + size - 1).flatten()
    bias = paddle.index_select(m.weight(2 * size - 1), offsets).reshape([size, size])
    x = F.softmax(paddle.bmm(x, x.transpose([0, 2, 1])) * 0.2 + bias) @ x
    return h + paddle.roll(x.reshape([-1, m.T, m.D]), 1, 1)


def gram_matrix(m, h):
    x = _image(m, h, 3).flatten(2)
    gram = paddle.einsum("bcp,bdp->bcd", x, x) / (m.T * m.D)
    return h + m.linear(9, m.D)(gram.flatten(1)).unsqueeze(1)
