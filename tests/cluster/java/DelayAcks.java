import com.sun.jdi.Bootstrap;
import com.sun.jdi.VirtualMachine;
import com.sun.jdi.event.BreakpointEvent;
import com.sun.jdi.request.EventRequest;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * DelayAcks PID: attaches to a broker as a debugger, and holds up the last ack of each lite batch
 * while it has the lite topic's lock, as a busy machine can.
 */
public final class DelayAcks {
    private static final long DELAY_MS = 400;

    public static void main(String[] args) throws Exception {
        VirtualMachine broker = attach(args[0]);
        var dispatcher = broker.classesByName("org.apache.rocketmq.broker.lite.LiteEventDispatcher").get(0);
        var wake = dispatcher.methodsByName("notifyMessageArriving").get(0);
        var breakpoint = broker.eventRequestManager().createBreakpointRequest(wake.location());
        breakpoint.setSuspendPolicy(EventRequest.SUSPEND_EVENT_THREAD);
        breakpoint.enable();
        System.out.println("attached");
        while (true) {
            var events = broker.eventQueue().remove();
            if (events.eventIterator().next() instanceof BreakpointEvent hit
                    && hit.thread().frames().stream().anyMatch(it -> it.location().method().name().equals("ackLite"))) {
                System.out.println("delayed");
                CompletableFuture.delayedExecutor(DELAY_MS, TimeUnit.MILLISECONDS).execute(events::resume);
            } else {
                events.resume();
            }
        }
    }

    private static VirtualMachine attach(String pid) throws Exception {
        var connector = Bootstrap.virtualMachineManager().attachingConnectors().stream()
                .filter(it -> it.name().equals("com.sun.jdi.ProcessAttach"))
                .findFirst()
                .orElseThrow();
        var arguments = connector.defaultArguments();
        arguments.get("pid").setValue(pid);
        return connector.attach(arguments);
    }
}
