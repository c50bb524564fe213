"""Start the node, and turn a user's mistake into a short message and exit status 2."""

import signal
import sys
from contextlib import suppress

from keras_msf.core import InputError, logger
from keras_msf.ros.parameters import with_parameter_names


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        from keras_msf.ros.node import run

        with suppress(KeyboardInterrupt):
            run()
    except (InputError, OSError) as error:
        logger.error(with_parameter_names(str(error)))
        sys.exit(2)
    except ModuleNotFoundError as error:
        remedy = "A robot's installation runs exported files and servers only."
        if error.name in ("rclpy", "rcl_interfaces", "sensor_msgs"):
            remedy = "Source ROS 2's setup.bash, and use the Python that ROS was built for."
        logger.error(f"This needs {error.name}, which is not installed. {remedy}")
        sys.exit(2)


if __name__ == "__main__":
    main()
