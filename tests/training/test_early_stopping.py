from kimcnn_tf.config import resolve
from kimcnn_tf.scoring.record import Epoch
from kimcnn_tf.training.validation import EarlyStopping


def automatic(steps_per_epoch):
    return EarlyStopping(resolve(), steps_per_epoch, validator=object(), is_student=False)


def history(*dev_losses):
    return [Epoch(loss=1, dev_loss=loss, dev_accuracy=0.5) for loss in dev_losses]


def test_small_data_gets_more_epochs_and_patience():
    small = automatic(6)
    large = automatic(2000)
    assert small.max_epochs > 5 * large.max_epochs
    assert small.patience > 5 * large.patience


def test_a_tiny_improvement_is_kept_but_does_not_renew_the_patience():
    stopping = automatic(2000)
    stopping.history = history(1.0, 0.9)
    assert not stopping.is_over
    stopping.history = history(1.0, 0.9, 0.899)
    assert stopping.is_over and stopping.best_epoch == 3
