import sys

from kimcnn_tf.cli.main import main

sys.exit(main())
