# Synthetic: the queue config of the example week before Thursday's change.
partitions:
- name: default
  queues:
  - name: root
    queues:
    - name: production
      resources:
        guaranteed:
          nvidia.com/gpu: 128
        max:
          nvidia.com/gpu: 224
      queues:
      - name: training
        resources:
          guaranteed:
            nvidia.com/gpu: 96
          max:
            nvidia.com/gpu: 192
      - name: inference
        resources:
          guaranteed:
            nvidia.com/gpu: 32
          max:
            nvidia.com/gpu: 48
    - name: research
      resources:
        guaranteed:
          nvidia.com/gpu: 96
        max:
          nvidia.com/gpu: 160
    - name: analytics
    submitacl: '*'
