/* stamp FILE MILLISECONDS: a job that appends its first and last instant, in seconds. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
  double first = now();
  int file = count == 3 ? open(arguments[1], O_WRONLY | O_APPEND | O_CREAT, 0666) : -1;
  if (file < 0) return 1;
  dprintf(file, "%.6f ", first);
  if (atoi(arguments[2])) usleep(1000 * atoi(arguments[2]));
  _exit(dprintf(file, "%.6f\n", now()) < 0);
}
