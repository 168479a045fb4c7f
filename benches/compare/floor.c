/* floor FILE COMMAND...: the least that a wrapper with a second process can do. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
  int status = 1;
  if (count < 3 || flock(open(arguments[1], O_RDONLY | O_CREAT | O_CLOEXEC, 0666), LOCK_EX) < 0) return 1;
  if (fork() == 0 && vfork() == 0) _exit(execvp(arguments[2], arguments + 2));
  wait(&status);
  _exit(status != 0);
}
