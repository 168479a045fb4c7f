/* trace COMMAND...: single-steps a command and its forks, and prints each address the first time that
   it runs. A program that one of them executes is let go. */
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static char seen[1 << 26];

int main(int count, char **arguments) {
  int status;
  pid_t pid = count > 1 ? fork() : -1;
  if (pid == 0) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    _exit(execvp(arguments[1], arguments + 1));
  }
  if (pid < 0 || waitpid(pid, &status, 0) < 0) return 1;
  ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC);
  ptrace(PTRACE_SINGLESTEP, pid, 0, 0);
  while ((pid = waitpid(-1, &status, __WALL)) > 0) {
    siginfo_t info;
    if (ptrace(PTRACE_GETSIGINFO, pid, 0, &info) < 0) continue;
    size_t address = (size_t)info.si_addr;
    if (status >> 8 == SIGTRAP && address < sizeof seen && !seen[address]) {
      seen[address] = 1;
      printf("%zx\n", address);
    }
    long signal = info.si_signo == SIGTRAP || info.si_signo == SIGSTOP ? 0 : info.si_signo;
    ptrace(status >> 16 == PTRACE_EVENT_EXEC ? PTRACE_DETACH : PTRACE_SINGLESTEP, pid, 0, signal);
  }
}
