from dagmm.learning.random import randomize
