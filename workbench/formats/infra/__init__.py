"""infra.proto 1.x and its successor InfraGraph: clusters described as instances of device templates."""
