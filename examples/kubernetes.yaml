# Four synchronous workers with two GPUs each. Replace the image and the claim with your own.
# It needs Kubernetes 1.31 or later.
apiVersion: v1
kind: Service
metadata:
  name: slimtrain
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: worker
---
# TensorFlow's ports have no authentication, so only the job's own pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slimtrain
spec:
  podSelector:
    matchLabels:
      job-name: worker
  ingress:
    - from:
        - podSelector:
            matchLabels:
              job-name: worker
---
apiVersion: batch/v1
kind: Job
metadata:
  name: worker
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # When a pod is lost, the others exit with 75, or with 143 if it was told to stop. All start
  # again, and the run resumes. So one fault counts up to four times.
  backoffLimit: 100
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # Wrong flags, bad data or a run that has diverged would only fail again.
      - action: FailJob
        onExitCodes:
          containerName: worker
          operator: In
          values: [1]
  # The old chief holds the lock of train_dir until it has saved.
  podReplacementPolicy: Failed
  template:
    spec:
      subdomain: slimtrain
      restartPolicy: Never
      # SIGTERM ends the step and writes a checkpoint. Leave time for both.
      terminationGracePeriodSeconds: 120
      containers:
        - name: worker
          image: your-image-with-slimtrain
          command: [slimtrain, train_image_classifier]
          args:
            - --worker_hosts=worker-0.slimtrain:2222,worker-1.slimtrain:2222,worker-2.slimtrain:2222,worker-3.slimtrain:2222
            - --task=$(JOB_COMPLETION_INDEX)
            # Longer than the greatest delay with which Kubernetes replaces a pod.
            - --cluster_timeout_secs=1200
            - --num_clones=2
            - --sync_replicas
            - --model_name=resnet_v1_50
            - --labels_offset=1
            - --dataset_dir=/shared/imagenet
            - --train_dir=/shared/runs/resnet
            - --max_number_of_steps=450000
          resources:
            limits:
              nvidia.com/gpu: 2
          volumeMounts:
            - name: shared
              mountPath: /shared
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: shared
          persistentVolumeClaim:
            claimName: your-read-write-many-claim
        # NCCL needs more than the 64 MB that a container has by default.
        - name: shm
          emptyDir:
            medium: Memory
            sizeLimit: 1Gi
