#!/bin/bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-task=2
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
# Two minutes before the limit, the workers save and end. Submit the job again to resume.
#SBATCH --signal=TERM@120

# Each task of srun is a worker. They find each other in Slurm's environment.
# From Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" slimtrain train_image_classifier \
    --num_clones=2 \
    --sync_replicas \
    --model_name=resnet_v1_50 \
    --labels_offset=1 \
    --dataset_dir="$HOME/imagenet" \
    --train_dir="$HOME/runs/resnet" \
    --max_number_of_steps=450000
