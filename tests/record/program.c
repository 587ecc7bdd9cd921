/* MPI programs for `skewbench record`. The first argument names one. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank, size, left, right, out[4096], in[4096];

/* 14 collectives on all ranks. */
static void collectives(void) {
    int ones[4] = {1, 1, 1, 1}, places[4] = {0, 1, 2, 3};
    MPI_Request requests[2];
    MPI_Barrier(WORLD);
    MPI_Bcast(out, 3, MPI_INT, 1, WORLD);
    MPI_Reduce(out, in, 5, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, in, 7, MPI_INT, MPI_SUM, WORLD);
    MPI_Scan(out, in, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 2, MPI_INT, WORLD);
    MPI_Allgatherv(out, 1, MPI_INT, in, ones, places, MPI_INT, WORLD);
    MPI_Alltoall(out, 3, MPI_INT, in, 3, MPI_INT, WORLD);
    MPI_Reduce_scatter_block(out, in, 4, MPI_INT, MPI_SUM, WORLD);
    /* What only the root's arguments say is invalid elsewhere. */
    MPI_Gather(out, 6, MPI_INT, in, 6, rank ? MPI_DATATYPE_NULL : MPI_INT, 0, WORLD);
    MPI_Scatter(out, 8, rank ? MPI_DATATYPE_NULL : MPI_INT, in, 8, MPI_INT, 0, WORLD);
    MPI_Gatherv(out, 1, MPI_INT, in, rank ? NULL : ones, rank ? NULL : places, MPI_INT, 0, WORLD);
    MPI_Iallreduce(out, in, 9, MPI_INT, MPI_SUM, WORLD, &requests[0]);
    MPI_Ibarrier(WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

/* Each rank sends 13 messages to another, of 1 to 13 integers. */
static void messages(void) {
    MPI_Request requests[6];
    MPI_Message message;
    MPI_Status status;
    int flag = 0, index, done, indices[6];
    MPI_Sendrecv(out, 1, MPI_INT, right, 0, in, 99, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    if (status.MPI_SOURCE != left) abort();
    MPI_Barrier(WORLD);
    /* Tags let later messages overtake. */
    for (int i = 0; i < 3; i++) MPI_Isend(out, 2 + i, MPI_INT, right, i, WORLD, &requests[i]);
    for (int i = 0; i < 3; i++) MPI_Irecv(in + 99 * i, 99, MPI_INT, left, 2 - i, WORLD, &requests[3 + i]);
    MPI_Waitany(6, requests, &index, MPI_STATUS_IGNORE);
    MPI_Waitsome(6, requests, &done, indices, MPI_STATUSES_IGNORE);
    while (!flag) MPI_Testall(6, requests, &flag, MPI_STATUSES_IGNORE);

    MPI_Irecv(in, 99, MPI_INT, left, 5, WORLD, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    for (int length = 5; length <= 9; length++) {
        MPI_Isend(out, length, MPI_INT, right, 5, WORLD, &requests[0]);
        MPI_Request_free(&requests[0]);
    }
    MPI_Recv(in, 99, MPI_INT, left, 5, WORLD, MPI_STATUS_IGNORE);
    MPI_Mprobe(left, 5, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 99, MPI_INT, &message, MPI_STATUS_IGNORE);
    for (flag = 0; !flag;) MPI_Improbe(left, 5, WORLD, &flag, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(in, 99, MPI_INT, &message, &requests[0]);
    for (flag = 0; !flag;) MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 99, MPI_INT, MPI_ANY_SOURCE, 5, WORLD, &requests[0]);
    for (flag = 0; !flag;) MPI_Testany(1, requests, &index, &flag, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 99, MPI_INT, left, MPI_ANY_TAG, WORLD, &requests[0]);
    for (done = 0; !done;) MPI_Testsome(1, requests, &done, indices, MPI_STATUSES_IGNORE);

    MPI_Recv_init(in, 99, MPI_INT, left, 6, WORLD, &requests[0]);
    for (int length = 10; length <= 12; length++) {
        MPI_Send_init(out, length, MPI_INT, right, 6, WORLD, &requests[1]);
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Request_free(&requests[1]);
    }
    MPI_Request_free(&requests[0]);
    MPI_Sendrecv_replace(in, 13, MPI_INT, right, 7, left, 7, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 1, MPI_INT, MPI_PROC_NULL, 0, in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 1, MPI_INT, rank, 0, in, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void communicators(void) {
    int shape[2] = {2, 2}, periodic[2] = {1, 1}, row[2] = {0, 1}, three[3] = {3, 0, 1};
    MPI_Comm halves, grid, rows, some, twins[2];
    MPI_Group all, chosen;
    MPI_Request requests[2];
    /* Its ranks are in reverse order. */
    MPI_Comm_split(WORLD, rank % 2, -rank, &halves);
    MPI_Allreduce(out, in, 20, MPI_INT, MPI_SUM, halves);
    if (rank >= 2) MPI_Send(out, 21, MPI_INT, 1, 0, halves);
    else MPI_Recv(in, 99, MPI_INT, MPI_ANY_SOURCE, 0, halves, MPI_STATUS_IGNORE);
    MPI_Comm_free(&halves);
    MPI_Cart_create(WORLD, 2, shape, periodic, 0, &grid);
    MPI_Cart_sub(grid, row, &rows);
    MPI_Allreduce(out, in, 22, MPI_INT, MPI_SUM, rows);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 3, three, &chosen);
    if (rank != 2) {
        MPI_Comm_create_group(WORLD, chosen, 0, &some);
        MPI_Allreduce(out, in, 23, MPI_INT, MPI_SUM, some);
    }
    /* Two with the same members, used in different orders. */
    MPI_Comm_dup(WORLD, &twins[0]);
    MPI_Comm_idup(WORLD, &twins[1], &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) {
        int twin = (rank + i) % 2;
        MPI_Iallreduce(out, in + 99 * twin, 24 + twin, MPI_INT, MPI_SUM, twins[twin], &requests[i]);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void *reduce_often(void *communicator) {
    for (int i = 0, sum = 1; i < 20; i++)
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_MAX, *(MPI_Comm *)communicator);
    return NULL;
}

static void threads(void) {
    pthread_t threads[3];
    MPI_Comm own[3];
    for (int i = 0; i < 3; i++) MPI_Comm_dup(WORLD, &own[i]);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, reduce_often, &own[i]);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

/* Rank 1 does `fault` in step 5, and takes three times as long if that is "slow". */
static void steps(int count, const char *fault) {
    for (int step = 0; step < count; step++) {
        usleep(rank == 1 && !strcmp(fault, "slow") ? 30000 : 10000);
        if (rank == 1 && step == 5) {
            if (!strcmp(fault, "hang")) pause();
            if (!strcmp(fault, "kill")) raise(SIGKILL);
        }
        for (int i = 0; i < 4; i++)
            MPI_Sendrecv(out, 1 + step, MPI_INT, right, step, in, 4096, MPI_INT, left, step, WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(out, in, 2, MPI_INT, MPI_SUM, WORLD);
    }
}

/* The same, but the messages to both neighbours are posted before the work and waited for after it. */
static void overlapped(int count) {
    MPI_Request requests[4];
    for (int step = 0; step < count; step++) {
        for (int side = 0; side < 2; side++) {
            MPI_Irecv(in + side, 1, MPI_INT, side ? left : right, side, WORLD, &requests[side]);
            MPI_Isend(out, 1, MPI_INT, side ? right : left, side, WORLD, &requests[2 + side]);
        }
        usleep(rank == 1 ? 30000 : 10000);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    }
}

/* First all ranks compute for a second. Then rank 0 waits while the others keep each other busy. */
static void pauses(void) {
    MPI_Comm others;
    MPI_Comm_split(WORLD, rank > 0, 0, &others);
    usleep(1000000);
    for (int i = 0; rank > 0 && i < 100; i++) {
        usleep(10000);
        MPI_Barrier(others);
    }
    MPI_Barrier(WORLD);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The calls with which LAMMPS swaps atoms. Prints the nanoseconds of one: in the median batch of 300, and over all. */
static void calls(int batches) {
    double *times = malloc(batches * sizeof *times), sum = 0;
    for (int batch = 0; batch < batches; batch++) {
        double began = MPI_Wtime();
        for (int i = 0; i < 100; i++) {
            MPI_Request request;
            MPI_Irecv(in, 1, MPI_INT, left, 0, WORLD, &request);
            MPI_Send(out, 1, MPI_INT, right, 0, WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        sum += times[batch] = (MPI_Wtime() - began) * 1e9 / 300;
    }
    qsort(times, batches, sizeof *times, ascending);
    if (rank == 0) printf("median %f mean %f\n", times[batches / 2], sum / batches);
    free(times);
}

int main(int argc, char **argv) {
    int given, has_threads = !strcmp(argv[1], "threads");
    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &given);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    if (!strcmp(argv[1], "everything"))
        collectives(), messages(), communicators(), steps(argc > 2 ? atoi(argv[2]) : 0, "");
    if (has_threads) threads();
    if (!strcmp(argv[1], "steps")) steps(atoi(argv[2]), argc > 3 ? argv[3] : "");
    if (!strcmp(argv[1], "overlapped")) overlapped(atoi(argv[2]));
    if (!strcmp(argv[1], "pauses")) pauses();
    if (!strcmp(argv[1], "calls")) calls(atoi(argv[2]));
    if (!strcmp(argv[1], "status")) printf("children: %d\n", waitpid(-1, NULL, WNOHANG) >= 0);
    MPI_Finalize();
    return !strcmp(argv[1], "status") ? 7 : 0;
}
