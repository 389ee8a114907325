import numpy as np

from kimcnn_tf.config import resolve
from kimcnn_tf.data.examples import Spool
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.training.rows import Batches, EncodedRows


def encoded(targets):
    ids = Spool.write(np.full(1 + i % 3, i + 2, "int32").tobytes() for i in range(len(targets)))
    weights = np.ones(len(targets))
    return EncodedRows(
        ids=ids, targets=np.array(targets), weights=weights, num_classes=2, output=Output.SOFTMAX
    )


def test_each_epoch_shuffles_the_whole_of_a_sorted_file():
    data = encoded([0] * 500 + [1] * 500)
    batches = Batches(data, resolve(batch_size=50))

    def of_epoch(epoch):
        batches.on_epoch_begin(epoch)
        return list(batches.dataset())

    first, again, second = map(of_epoch, (0, 0, 1))
    assert sorted(np.concatenate([ids[:, 0] for ids, _, _ in first])) == list(range(2, 1002))
    assert all(10 < np.sum(targets[:, 0]) < 40 for _, targets, _ in first)
    assert np.array_equal(first[0][0], again[0][0])
    assert not np.array_equal(first[0][0], second[0][0])
