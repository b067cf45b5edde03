"""InfiniBand cabling, routes and SHARP jobs, as OpenSM, its tools and UFM write them."""
