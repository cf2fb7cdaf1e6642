using System.Reflection;
using RmqCore.Hosting;

namespace Tests.Offline;

public static class PublicApi
{
    private const BindingFlags Declared =
        BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static | BindingFlags.DeclaredOnly;

    private static readonly Type[] Types = [.. typeof(Library).Assembly.GetExportedTypes(), .. typeof(IMessageHandler).Assembly.GetExportedTypes()];

    public static void OnlyGrows()
    {
        string[] released = File.ReadAllLines($"{Child.Sdk}/tests/api.txt");
        string[] present = [.. Types.SelectMany(Describe).Order(StringComparer.Ordinal)];
        string[] differences =
        [
            .. released.Except(present).Select(line => $"\nremoved or changed, which breaks programs: {line}"),
            .. present.Except(released).Select(line => $"\nnew, so add it to tests/api.txt: {line}"),
        ];
        True(differences.Length == 0, $"the API is the released one{string.Concat(differences)}");
    }

    // A positional record's constructor and Deconstruct would change with each new property.
    public static void NoRecordIsPositional() =>
        Sequence([], Types.Where(type => type.GetMethod("Deconstruct") is not null));

    private static IEnumerable<string> Describe(Type type)
    {
        var nullability = new NullabilityInfoContext();
        string Parameter(ParameterInfo parameter) =>
            (parameter.IsOut ? "out " : "") + Name(parameter.ParameterType, nullability.Create(parameter)) + $" {parameter.Name}"
            + (parameter.HasDefaultValue ? $" = {parameter.DefaultValue ?? "default"}" : "");
        string Result(MethodInfo method) =>
            Name(method.ReturnType, nullability.Create(method.ReturnParameter))
            + string.Concat(method.ReturnParameter.GetRequiredCustomModifiers().Select(modifier => $" {modifier.Name}"));

        string name = Name(type);
        yield return type.IsInterface
            ? $"{name} is an interface with {type.GetMethods().Count(method => method.IsAbstract)} members that a fake must implement"
            : $"{name} is {(type.IsAbstract ? "abstract " : "")}{(type.IsSealed ? "sealed " : "")}{Name(type.BaseType!)}";
        foreach (Type implemented in type.GetInterfaces().Except(type.BaseType?.GetInterfaces() ?? []))
        {
            yield return $"{name} implements {Name(implemented)}";
        }

        foreach (FieldInfo field in type.GetFields(Declared).Where(field => field is { IsPublic: true, IsSpecialName: false }))
        {
            yield return $"{name}.{field.Name} = {field.GetRawConstantValue()}";
        }

        // What the compiler adds to each record and delegate follows from the rest.
        string[] implied = type.IsSubclassOf(typeof(Delegate))
            ? [".ctor", "BeginInvoke", "EndInvoke"]
            : ["Equals", "GetHashCode", "ToString", "op_Equality", "op_Inequality", "PrintMembers", "get_EqualityContract", "<Clone>$"];
        foreach (MethodBase method in type.GetMembers(Declared).OfType<MethodBase>().Where(method => (method.IsPublic || method.IsFamily) && !implied.Contains(method.Name)))
        {
            yield return $"{name}.{method.Name}({string.Join(", ", method.GetParameters().Select(Parameter))})"
                + (method is MethodInfo returning ? $" -> {Result(returning)}" : "") + (method.IsStatic ? ", static" : "") + (method.IsFamily ? ", protected" : "");
        }
    }

    private static string Name(Type type, NullabilityInfo? nullability = null)
    {
        if (Nullable.GetUnderlyingType(type) is { } value)
        {
            return $"{Name(value)}?";
        }

        IEnumerable<string> arguments = type.GenericTypeArguments.Select((argument, index) => Name(argument, nullability?.GenericTypeArguments.ElementAtOrDefault(index)));
        return (type.IsByRef ? Name(type.GetElementType()!) : (type.IsNested ? $"{type.DeclaringType!.Name}." : "") + type.Name.Split('`')[0])
            + (type.IsGenericType ? $"<{string.Join(", ", arguments)}>" : "")
            + (nullability?.ReadState == NullabilityState.Nullable ? "?" : "");
    }
}
