# Synthetic: the queue config of the example week after Thursday's change.
partitions:
- name: default
  queues:
  - name: root
    queues:
    - name: production
      resources:
        guaranteed:
          nvidia.com/gpu: 176
        max:
          nvidia.com/gpu: 256
      queues:
      - name: training
        resources:
          guaranteed:
            nvidia.com/gpu: 144
          max:
            nvidia.com/gpu: 224
      - name: inference
        resources:
          guaranteed:
            nvidia.com/gpu: 32
          max:
            nvidia.com/gpu: 48
    - name: research
      resources:
        guaranteed:
          nvidia.com/gpu: 48
        max:
          nvidia.com/gpu: 80
    - name: analytics
    submitacl: '*'
