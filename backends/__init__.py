"""Ways to run the IR: numpy, the simulator, and Tensix C++."""
